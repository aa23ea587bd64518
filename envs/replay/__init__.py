"""The replay env and its parts."""

from .env import Info, ReplayEnv

__all__ = ["Info", "ReplayEnv"]
