"""Gymnasium wrappers, one to a file, and adapters to and from the Gym API."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
