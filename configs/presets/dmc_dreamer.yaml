description: DreamerV3 on dm_control, as its code has it since December 2024, with one 64x64 colour frame
env_id: dm_control/walker-walk-v0
wrappers:
  - FrameSkip: {skip: 1}
  - DmControlCamera: {width: 64, height: 64}
  - EpisodeStatistics
  - NormalizeAction
  - ClipAction
