"""A recording as a replay buffer, beside Stable-Baselines3's buffer in memory and beside our own cached batches."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import gymnasium

import gymreel
from gymreel.frames.resize import resize

from .harness import Comparison, rate, report, take_turns
from .recordings import CAMERAS, footage, made

CARTPOLE_STEPS, SIZE = 100_000, (224, 224)


def cartpole(folder: Path) -> None:
    with gymreel.wrappers.RecordEpisodes(gymnasium.make("CartPole-v1"), folder) as env:
        env.action_space.seed(0)
        steps = 0
        while steps < CARTPOLE_STEPS:
            env.reset(seed=steps)
            steps += 1
            while not any(env.step(env.action_space.sample())[2:4]):
                steps += 1


def _endless(camera: str) -> Iterator[Any]:
    return cycle(resize(frame, SIZE) for frame in islice(footage(camera), 500))


class Footage(gymnasium.Env):
    """Shows 100 steps of two cameras."""

    image = gymnasium.spaces.Box(0, 255, (*SIZE, 3), "uint8")
    observation_space = gymnasium.spaces.Dict(top=image, wrist=image, state=gymnasium.spaces.Box(-1, 1, (7,)))
    action_space = gymnasium.spaces.Box(-1, 1, (7,))

    def __init__(self) -> None:
        self._cameras = {"top": _endless(CAMERAS[0]), "wrist": _endless(CAMERAS[1])}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._observation(), 0.0, False, self._steps == 100, {}

    def _observation(self) -> dict[str, Any]:
        frames = {name: next(frames) for name, frames in self._cameras.items()}
        return frames | {"state": self.action_space.sample()}


def two_videos(folder: Path) -> None:
    with gymreel.wrappers.RecordEpisodes(Footage(), folder, fps=30) as env:
        for _ in range(20):
            env.reset()
            while not env.step(env.action_space.sample())[3]:
                pass


def sampling(sample: Callable[[int], Any], size: int, batches: int) -> float:
    def work() -> int:
        for _ in range(batches):
            sample(size)
        return size * batches

    return rate(work)


def numbers() -> list[Comparison]:
    from stable_baselines3.common.buffers import ReplayBuffer

    dataset, env = gymreel.open_dataset(made(cartpole)), gymnasium.make("CartPole-v1")
    ours = dataset.transitions(seed=0)
    theirs = ReplayBuffer(len(ours), env.observation_space, env.action_space, device="cpu")
    for seen, action, reward, following, terminated, truncated in ours:
        ending = terminated or truncated, [{"TimeLimit.truncated": truncated}]
        theirs.add(seen["state"], following["state"], action, reward, *ending)
    buffers = {"ours": ours, "n-step": dataset.transitions(n_step=3, gamma=0.99, seed=0), "theirs": theirs}
    speeds = take_turns({name: partial(sampling, each.sample, 256, 2000) for name, each in buffers.items()})
    print(f"With n_step=3 and gamma: {speeds['n-step']:,.0f} samples/s")
    work = "`transitions().sample(256)`, 100,000 CartPole steps"
    return [Comparison(work, "SB3's `ReplayBuffer`", speeds["ours"], speeds["theirs"], 0.5, "samples/s")]


def frames() -> list[Comparison]:
    dataset = gymreel.open_dataset(made(two_videos))
    print(f"Two videos without a cache: {sampling(dataset.transitions(seed=0).sample, 64, 5):,.0f} samples/s")
    with tempfile.TemporaryDirectory() as cache:
        ours = dataset.transitions(seed=0, cache=cache)
        loader = gymreel.batches(dataset, gymreel.fit_io(dataset), 64, cache=cache)
        print(f"While the cache fills: {sampling(ours.sample, 64, 30):,.0f} samples/s")
        epoch = partial(rate, lambda: sum(len(batch.step) for batch in loader))
        speeds = take_turns({"ours": partial(sampling, ours.sample, 64, 30), "theirs": epoch})
    work = "`transitions(cache=).sample(64)`, two 224×224 videos"
    return [Comparison(work, "our cached `batches`", speeds["ours"], speeds["theirs"], 0.5, "samples/s")]


def main() -> None:
    report("offline", numbers() + frames())


if __name__ == "__main__":
    main()
