"""Many envs stepped as one, in this process or in worker processes."""

from .group import SpaceMismatchError
from .make import make_vec
from .vector_env import VectorEnv
from .worker import WorkerError
from .wrapped import WrappedVectorEnv

__all__ = ["SpaceMismatchError", "VectorEnv", "WorkerError", "WrappedVectorEnv", "make_vec"]
