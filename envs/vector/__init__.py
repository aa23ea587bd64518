"""Many envs stepped as one, in this process or in worker processes."""

from .group import SpaceMismatchError
from .make import make_vec
from .vector_env import VectorEnv
from .worker import WorkerError

__all__ = ["SpaceMismatchError", "VectorEnv", "WorkerError", "make_vec"]
