"""The formats that are stored in HDF5 files."""

from ..reader import Reader
from .aloha import Aloha
from .carla import Carla
from .d4rl import D3rlpy, D4rl
from .maniskill import ManiSkill
from .one_episode import OneEpisodeHdf5
from .robomimic import Robomimic
from .robotwin import RoboTwin

# The more particular a layout, the earlier it comes; the last takes any file.
HDF5_READERS: list[type[Reader]] = [Aloha, RoboTwin, Carla, ManiSkill, Robomimic, D3rlpy, D4rl, OneEpisodeHdf5]
