description: Dopamine (Castro et al. 2018), with sticky actions and whole games
env_id: ALE/Pong-v5
env_kwargs: {frameskip: 1, repeat_action_probability: 0.25, obs_type: grayscale}
max_episode_frames: 108000
wrappers:  # Dopamine clips rewards in its runner, not in the env
  - FrameSkip: {skip: 4, max_pool: true}
  - EpisodeStatistics
  - WarpFrame: {width: 84, height: 84, keep_channel: false}
  - FrameStack: {size: 4, padding: zero}
