description: DrQ-v2 on dm_control (Yarats et al. 2021), with three 84x84 colour frames as 9 channels
env_id: dm_control/cheetah-run-v0
wrappers:
  - FrameSkip: {skip: 2}
  - DmControlCamera: {width: 84, height: 84}
  - EpisodeStatistics
  - NormalizeAction
  - ChannelFirst
  - FrameStack: {size: 3, channel_axis: 0}
