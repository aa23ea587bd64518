description: DQN (Mnih et al. 2015), as in OpenAI Baselines and Stable-Baselines3
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.0}
max_episode_frames: 108000
wrappers:
  - NoopReset: {noop_max: 30}
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - EpisodicLife: {only: train}
  - FireReset: {only: has_fire}
  - WarpFrame: {width: 84, height: 84, keep_channel: false}
  - ClipReward: {only: train}
  - FrameStack: {size: 4}
