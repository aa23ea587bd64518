description: ALOHA two-armed recordings, replayed with token actions
env_id: gymreel/BimanualReplay-v0
env_kwargs: {robot: aloha}
