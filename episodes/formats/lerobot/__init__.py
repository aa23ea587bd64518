"""LeRobot v2.0, v2.1 and v3.0, with GR00T's additions."""

from .reader import HubLeRobot, LeRobot

__all__ = ["HubLeRobot", "LeRobot"]
