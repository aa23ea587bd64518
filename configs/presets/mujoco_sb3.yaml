description: MuJoCo as in Stable-Baselines3, with observations and rewards normalised over all envs (VecNormalize)
env_id: HalfCheetah-v5
autoreset_mode: SameStep
wrappers:
  - EpisodeStatistics
vector_wrappers:
  - VecNormalize: {only: train}
  - VecNormalize: {only: eval, norm_reward: false}
