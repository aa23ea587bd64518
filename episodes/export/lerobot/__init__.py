"""Writing LeRobot sets: from a dataset at once, or from envs an episode at a time."""

from .exporting import export_lerobot

__all__ = ["export_lerobot"]
