"""Small recordings in which nothing is wrong, for tests to spoil."""

import numpy as np

from helpers.recordings import numbered_frames, write_aloha

STEPS = 120


def sound_episode(seed, steps=STEPS, joints=14):
    """Smooth motion, a state that follows the action two steps late, and a camera that always changes."""
    random = np.random.default_rng(seed)
    time = np.arange(steps + 2)[:, None] / 100
    motion = random.uniform(0.5, 1, joints) * np.sin(random.uniform(4, 8, joints) * time + random.uniform(0, 6, joints))
    motion = motion.astype(np.float32)
    return {"actions": motion[2:].copy(), "state": motion[:-2].copy(), "cameras": {"top": numbered_frames(steps)}}


def write_episodes(folder, episodes, **options):
    for number, episode in enumerate(episodes):
        write_aloha(folder / f"episode_{number}.hdf5", **episode, **options)
    return folder


def write_sound(folder, count=3, steps=STEPS, **options):
    return write_episodes(folder, [sound_episode(seed, steps) for seed in range(count)], **options)


def spoiled_episodes():
    """In order: sound, idle until step 69, a spike at step 70, frozen in steps 40-69, a copy of the first, and NaN."""
    episodes = [sound_episode(seed) for seed in (0, 1, 2, 3, 0, 5)]
    episodes[1].update({key: episodes[1][key][np.r_[[0] * 70, 1:51]] for key in ("actions", "state")})
    episodes[2]["actions"][70, 3] += 2
    episodes[3]["cameras"]["top"][40:70] = episodes[3]["cameras"]["top"][40]
    episodes[5]["actions"][17, 3] = np.nan
    return episodes
