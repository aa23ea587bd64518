description: Any env that can render, seen as a stack of four 84x84 gray frames
env_id: CartPole-v1
env_kwargs: {render_mode: rgb_array}
wrappers:
  - AddRenderObservation
  - EpisodeStatistics
  - WarpFrame: {width: 84, height: 84, keep_channel: false}
  - FrameStack: {size: 4}
