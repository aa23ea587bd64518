"""Pixels: image codecs, resizing, and video in and out. Every image is RGB uint8, and sizes are (height, width)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
