description: AgileX (RDT) two-armed recordings, replayed with token actions
env_id: gymreel/BimanualReplay-v0
env_kwargs: {robot: agilex}
