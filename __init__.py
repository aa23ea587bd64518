"""Gym and Gymnasium wrappers, and robot recordings replayed as environments."""

import lazy_loader

from .envs.registration import register_with_gymnasium

__version__ = "0.3.0"

# The public names are listed in __init__.pyi; each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_gymnasium()
