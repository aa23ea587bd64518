"""Atari at the emulator's speed: screens are read late, as palette indices, and only what changed is warped."""

from .deferral import DeferScreens, DevelopScreens, with_deferred_screens

__all__ = ["DeferScreens", "DevelopScreens", "with_deferred_screens"]
