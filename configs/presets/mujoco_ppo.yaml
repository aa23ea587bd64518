description: PPO on MuJoCo, as in CleanRL and Baselines, with normalised observations and rewards
env_id: HalfCheetah-v5
wrappers:
  - EpisodeStatistics
  - ClipAction
  - NormalizeObservation
  - ClipObservation: {bound: 10}
  - NormalizeReward: {gamma: 0.99, only: train}
  - ClipReward: {bound: 10, only: train}
