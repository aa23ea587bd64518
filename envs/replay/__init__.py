"""The replay envs, and the demo recording that they play by default."""

from .env import ReplayEnv as ReplayEnv
