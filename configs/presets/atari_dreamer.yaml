description: DreamerV3 on Atari 100k (Hafner et al. 2023), with one 64x64 colour frame and raw rewards
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.0}
max_episode_frames: 108000
wrappers:
  - NoopReset: {noop_min: 0, noop_max: 30}
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - WarpFrame: {width: 64, height: 64, grayscale: false}
