"""Tiny LeRobot sets. An episode is a dict of columns, in which (T, H, W, 3) arrays are cameras."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from helpers.recordings import numbered_frames, numbers, png, write_video

TOP, WRIST = "observation.images.top", "observation.images.wrist"
V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def episodes_of(lengths, cameras=(TOP,), ids=None):
    """Episodes by number, whose frames are numbered on from one to the next."""
    episodes, first = {}, 0
    for number, length in zip(ids or range(len(lengths)), lengths, strict=True):
        episodes[number] = {
            "action": numbers(length, seed=number),
            "observation.state": numbers(length, seed=1000 + number),
            "timestamp": (np.arange(length) / 30).astype(np.float32),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, number),
            "task_index": np.full(length, number % 2),
            **{camera: numbered_frames(length, first) for camera in cameras},
        }
        first += length
    return episodes


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({name: _column(values) for name, values in columns.items()}), path)


def _column(values):
    if isinstance(values, list) or values.ndim == 1:
        return pa.array(values)
    if values.ndim == 4:
        return pa.array([{"bytes": png(frame), "path": None} for frame in values])
    return pa.array(list(values), pa.list_(pa.from_numpy_dtype(values.dtype)))


def _write_info(root, version, episodes, as_images, templates):
    features = {
        name: {
            "dtype": ("image" if as_images else "video") if v.ndim == 4 else v.dtype.name,
            "shape": v.shape[1:] or [1],
        }
        for name, v in next(iter(episodes.values())).items()
    }
    info = {"codebase_version": version, "fps": 30, "chunks_size": 1000, "total_episodes": len(episodes)}
    (root / "meta").mkdir(parents=True, exist_ok=True)
    paths = dict(zip(("data_path", "video_path"), templates, strict=True))
    (root / "meta/info.json").write_text(json.dumps({**info, "features": features, **paths}))


def edit_info(root, edit):
    info = json.loads((root / "meta/info.json").read_text())
    edit(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def _length(episode):
    return len(next(iter(episode.values())))


def write_v2(root, episodes, as_images=False, **video):
    _write_info(root, "v2.1", episodes, as_images, (V2_DATA, V2_VIDEO))
    listed = [{"episode_index": n, "tasks": [f"task {n % 2}"], "length": _length(e)} for n, e in episodes.items()]
    tasks = [{"task_index": n, "task": f"task {n}"} for n in range(2)]
    for name, lines in (("episodes", listed), ("tasks", tasks)):
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for number, episode in episodes.items():
        place = {"episode_chunk": number // 1000, "episode_index": number}
        videos = [name for name, values in episode.items() if values.ndim == 4 and not as_images]
        write_table(root / V2_DATA.format(**place), {k: v for k, v in episode.items() if k not in videos})
        for name in videos:
            write_video(root / V2_VIDEO.format(**place, video_key=name), episode[name], **video)
    return root


def write_v3(root, episodes, per_file=None, edit_row=None, **video):
    """`per_file` says how many episodes share a file, by camera or "data"; by default all do."""
    _write_info(root, "v3.0", episodes, False, (V3_DATA, V3_VIDEO))
    write_table(root / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": ["task 0", "task 1"]})
    rows = {n: {"episode_index": n, "tasks": [f"task {n % 2}"], "length": _length(e)} for n, e in episodes.items()}
    first = next(iter(episodes.values()))
    cameras = [name for name, values in first.items() if values.ndim == 4]
    for key in ("data", *cameras):
        count = (per_file or {}).get(key, len(episodes))
        for file, start in enumerate(range(0, len(episodes), count)):
            members, seconds = list(episodes)[start : start + count], 0.0
            prefix = "data" if key == "data" else f"videos/{key}"
            for number in members:
                rows[number] |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": file}
                rows[number][f"{prefix}/from_timestamp"] = seconds
                rows[number][f"{prefix}/to_timestamp"] = seconds = seconds + rows[number]["length"] / 30
            joined = {name: np.concatenate([episodes[n][name] for n in members]) for name in first}
            if key == "data":
                columns = {name: values for name, values in joined.items() if name not in cameras}
                write_table(root / V3_DATA.format(chunk_index=0, file_index=file), columns)
            else:
                write_video(root / V3_VIDEO.format(chunk_index=0, file_index=file, video_key=key), joined[key], **video)
    for row in rows.values() if edit_row else ():
        edit_row(row)
    table = {name: [row[name] for row in rows.values()] for name in next(iter(rows.values()))}
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", table)
    return root
