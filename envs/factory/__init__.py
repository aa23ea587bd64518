"""Envs built from configs."""

from .build import make

__all__ = ["make"]
