description: Atari 100k as in SPR (Schwarzer et al. 2021)
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.0, obs_type: grayscale}
max_episode_frames: 108000
wrappers:
  - NoopReset: {noop_max: 30}
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - EpisodicLife: {only: train}
  - WarpFrame: {width: 84, height: 84, keep_channel: false, interpolation: linear}
  - ClipReward: {only: train}
  - FrameStack: {size: 4, padding: zero}
