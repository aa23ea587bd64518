description: EfficientZero (Ye et al. 2021), with 96x96 colour frames and short training games
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.0}
max_episode_frames: {train: 12000, eval: 108000}
wrappers:
  - NoopReset: {noop_max: 30}
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - EpisodicLife: {only: train}
  - WarpFrame: {width: 96, height: 96, grayscale: false}
  - ClipReward: {only: train}
  - FrameStack: {size: 4}
