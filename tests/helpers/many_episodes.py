"""Tiny files of many episodes, laid out as each benchmark's own writer does it."""

import json
import shutil

import h5py
import numpy as np
import pytest


def write_groups(path, groups, attributes=None, extra=None, **options):
    """`groups` maps a group's path to its datasets, and `attributes` to its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for group, columns in groups.items():
            file.require_group(group)
            for name, values in columns.items():
                file.create_dataset(f"{group}/{name}", data=values, **(options if np.ndim(values) > 2 else {}))
        for group, values in (attributes or {}).items():
            file.require_group(group).attrs.update(values)
        file.update(extra or {})
    return path


def at_end(steps):
    return np.arange(steps) == steps - 1


def robomimic_demo(rows, frames):
    """From T + 1 rows, as `dataset_states_to_obs.py` writes them."""
    steps = len(rows) - 1
    demo = {"actions": rows[:-1], "states": 2 * rows[:-1], "rewards": 1.0 * at_end(steps), "dones": 1 * at_end(steps)}
    for name, values in {"robot0_eef_pos": rows[:, :3], "agentview_image": frames}.items():
        demo |= {f"obs/{name}": values[:-1], f"next_obs/{name}": values[1:]}
    return demo


def maniskill_trajectory(rows, frames):
    steps = len(rows) - 1
    flags = {"terminated": at_end(steps), "truncated": np.zeros(steps, bool), "success": at_end(steps)}
    observed = {"obs/agent/qpos": rows, "obs/sensor_data/base_camera/rgb": frames, "env_states/actors/cube": -rows}
    return {"actions": rows[:-1], "rewards": rows[:-1, 0], **flags, **observed}


def write_maniskill(path, trajectories):
    write_groups(path, {f"traj_{n}": columns for n, columns in enumerate(trajectories)}, compression="gzip")
    episodes = [{"episode_id": n, "episode_seed": 70 + n, "success": True} for n in range(len(trajectories))]
    facts = {"env_info": {"env_id": "PickCube-v1", "env_kwargs": {}}, "commit_info": None, "episodes": episodes}
    path.with_suffix(".json").write_text(json.dumps(facts))
    return path


def d4rl_episode(rows, observations, is_timeout=False):
    ends = at_end(len(rows) - 1)
    observed = {"observations": observations[:-1], "next_observations": observations[1:]}
    flags = {"terminals": ends & (not is_timeout), "timeouts": ends & is_timeout}
    return {"actions": rows[:-1], "rewards": rows[:-1, 0], "infos/qpos": -rows[:-1], **observed, **flags}


def end_to_end(episodes):
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def write_d3rlpy(path, episodes):
    """Episodes of (observations, actions), as d3rlpy 2 dumps them. Every other one terminates."""
    stored = {"version": "2.1", "num_episodes": len(episodes), "columns": ["observations", "actions", "rewards"]}
    for n, (observations, actions) in enumerate(episodes):
        stored |= {f"observations_{n}": observations, f"actions_{n}": actions, f"rewards_{n}": actions[:, :1]}
        stored[f"terminated_{n}"] = n % 2 == 0
    return write_groups(path, {}, extra=stored)


def write_zarr(path, episodes, chunk_rows=4, meta=None, version=2, options=None):
    """A replay buffer, zipped if `path` ends in .zip. `options` has further settings by column."""
    zarr, numcodecs = pytest.importorskip("zarr"), pytest.importorskip("numcodecs")
    is_old = zarr.__version__.startswith("2.")
    if is_old and version == 3:
        pytest.skip("format 3 needs zarr 3")
    folder, layout = path.with_suffix("") if path.suffix == ".zip" else path, {} if is_old else {"zarr_format": version}
    zarr.open_group(str(folder), mode="w", **layout)
    arrays = {f"data/{name}": values for name, values in end_to_end(episodes).items()}
    arrays["meta/episode_ends"] = np.cumsum([len(next(iter(episode.values()))) for episode in episodes])
    for name, values in (arrays | {f"meta/{name}": values for name, values in (meta or {}).items()}).items():
        settings = {"chunks": (chunk_rows, *values.shape[1:]), "fill_value": 0}
        settings |= {"compressor": numcodecs.Blosc("zstd", 5, numcodecs.Blosc.BITSHUFFLE)} if version == 2 else {}
        settings |= (options or {}).get(name.partition("/")[2], {})
        array = zarr.create(values.shape, dtype=values.dtype, store=str(folder), path=name, **layout, **settings)
        array[:] = values
    if path.suffix == ".zip":
        shutil.make_archive(str(folder), "zip", folder)
        shutil.rmtree(folder)
    return path
