"""Many envs stepped as one, in this process or in worker processes."""

from .make import make_vec
from .remote_errors import WorkerError
from .spaces import SpaceMismatchError
from .vector_env import VectorEnv

__all__ = ["SpaceMismatchError", "VectorEnv", "WorkerError", "make_vec"]
