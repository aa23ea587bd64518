description: LightZero (Niu et al. 2023), with one 96x96 gray frame scaled to 0-1 and legal actions
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.0}
max_episode_frames: 108000
wrappers:
  - NoopReset: {noop_max: 30}
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - EpisodicLife: {only: train}
  - TimeLimit: {max_episode_steps: 108000}  # above EpisodicLife, so it counts agent steps per life
  - WarpFrame: {width: 96, height: 96}
  - ScaleFrame
  - ClipReward: {only: train}
  - LegalActions
