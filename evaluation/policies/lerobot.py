"""A lerobot policy object as a policy. lerobot itself is never imported."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...support.errors import ConfigError, listed, option, unknown
from .policy import ChunkPolicy, Lockstep, Policy, entries_of, is_image

# What lerobot's own simulators, such as gym-aloha and gym-pusht, call a feature.
_SIMULATOR_NAMES = {"state": "agent_pos", "image": "pixels"}


class LeRobotPolicy(ChunkPolicy):
    """A lerobot policy with the processors that `make_pre_post_processors` gives for it.

    In an env it acts through `select_action`, as in lerobot's own evaluation. Open loop scores its whole chunks.

    Args:
        preprocessor: With `postprocessor`, it holds the normalisation. Both may be left out where an io normalises.
        keys: The observation's entry for each input feature that is not found by its name, such as
            {"observation.images.top": "cam_high"}. None in place of an entry leaves the feature out.
        task: The task in words; by default the observation's instruction, if it has one.
    """

    def __init__(
        self,
        policy: Any,
        preprocessor: Any = None,
        postprocessor: Any = None,
        keys: Mapping[str, str | None] | None = None,
        task: str | None = None,
    ) -> None:
        self.policy, self.preprocessor, self.postprocessor, self.task = policy, preprocessor, postprocessor, task
        if (preprocessor is None) != (postprocessor is None):
            raise ConfigError("LeRobotPolicy takes both the preprocessor and the postprocessor, or neither")
        self.keys = dict(keys or {})
        self._features = policy.config.input_features
        for name in self.keys:
            if name not in self._features:
                raise ConfigError(f"keys: {unknown('input feature', name, self._features)}")

    def chunks(self) -> Policy:
        return self._predict_chunk

    def steps(self, execute: int | None) -> Policy:
        if execute is not None:
            raise ConfigError(f"{option('execute')} does not apply to a lerobot policy: set its config.n_action_steps")
        return _Stepping(self)

    def state_dict(self) -> Mapping[str, Any]:
        return self.policy.state_dict()

    def require_normalization(self) -> None:
        """Refuse a policy that expects normalised numbers, and has nothing that makes them."""
        is_built_in = "normalize_inputs" in dict(self.policy.named_children())  # up to lerobot 0.3
        modes = self.policy.config.normalization_mapping.values()
        if self.preprocessor is None and not is_built_in and any(mode != "IDENTITY" for mode in modes):
            raise ConfigError(
                "this lerobot policy needs the processors that hold its normalisation: pass "
                f"gymreel.evaluation.LeRobotPolicy(policy, preprocessor, postprocessor), or its {option('io')}"
            )

    def forget(self) -> None:
        """Empty the queues of the policy and its processors."""
        for part in (self.policy, self.preprocessor, self.postprocessor):
            if part is not None:
                part.reset()

    def select_action(self, batch: Any) -> Any:
        """The next action of each row, from the policy's own queue."""
        return self._run(self.policy.select_action, self._inputs(batch, history=1))

    def _predict_chunk(self, batch: Any) -> Any:
        self.forget()
        return self._run(self.policy.predict_action_chunk, self._inputs(batch, self.policy.config.n_obs_steps))

    def _run(self, method: Callable[[Any], Any], inputs: dict[str, Any]) -> Any:
        import torch  # whoever has a lerobot policy has loaded it already

        for name in inputs.keys() & self._features.keys():
            tensor = torch.tensor(inputs[name], device=self.policy.config.device).float()
            inputs[name] = (tensor / 255).movedim(-1, -3).contiguous() if is_image(inputs[name]) else tensor
        modes = [(module, module.training) for module in self.policy.modules()]
        self.policy.eval()
        try:
            with torch.no_grad():
                if self.preprocessor is None:
                    return method(inputs)
                return self.postprocessor(method(self.preprocessor(inputs)))
        finally:
            for module, was_training in modes:
                module.training = was_training

    def _inputs(self, batch: Any, history: int) -> dict[str, Any]:
        entries = entries_of(batch)
        inputs: dict[str, Any] = {}
        for name, feature in self._features.items():
            if (entry := self._entry_for(name, entries)) is None:
                continue
            value = inputs[name] = np.ascontiguousarray(entries[entry])
            # A policy may resize images itself, so only the axes before them are checked.
            shape = value.shape[-3:] if is_image(value) else tuple(feature.shape)
            expected = (len(value), *([history] if history > 1 else []), *shape)
            if value.shape != expected:
                advice = f". It looks at {history} steps, so give that as {option('history')}" if history > 1 else ""
                raise ConfigError(
                    f"the lerobot policy takes {name} as {expected}, but {entry} is {value.shape}{advice}"
                )
        rows = len(next(iter(entries.values())))
        inputs["task"] = [self.task] * rows if self.task else list(entries.get("instruction", [""] * rows))
        return inputs

    def _entry_for(self, name: str, entries: Mapping[str, Any]) -> str | None:
        short = name.removeprefix("observation.")
        camera = short.removeprefix("images.")
        usual = [name, short, camera, f"pixels.{camera}", _SIMULATOR_NAMES.get(short)]
        for entry in [self.keys[name]] if name in self.keys else usual:
            if entry in entries or (entry is None and name in self.keys):
                return entry
        raise ConfigError(
            f"the lerobot policy takes {name}, but the observation has only {listed(entries)}. "
            f"Say which it is: LeRobotPolicy(..., keys={{{name!r}: ...}})"
        )


class _Stepping(Lockstep):
    def __init__(self, adapter: LeRobotPolicy) -> None:
        self._adapter = adapter

    def reset(self, mask: np.ndarray) -> None:
        self._adapter.forget()

    def __call__(self, batch: Any) -> Any:
        return self._adapter.select_action(batch)
