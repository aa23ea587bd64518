description: CARLA driving recordings, replayed with their continuous controls
env_id: gymreel/Replay-v0
