"""A lerobot policy as a policy. lerobot itself is imported only to load a checkpoint's folder."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...episodes.windows import history_offsets
from ...samples import Batch, MixtureIO, PolicyIO
from ...support.errors import ConfigError, listed, option, unknown
from ...support.files import PathLike
from ...support.terminal import counted
from .policy import ChunkPolicy, Lockstep, Policy, entries_of, is_image

# What lerobot's own simulators, such as gym-aloha and gym-pusht, call a feature.
_SIMULATOR_NAMES = {"state": "agent_pos", "image": "pixels"}

# The model itself, a checkpoint of lerobot-train, or the folder of a whole training run.
_MODEL_FOLDERS = ("", "pretrained_model", "checkpoints/last/pretrained_model")


class LeRobotPolicy(ChunkPolicy):
    """A lerobot policy with the processors that `make_pre_post_processors` gives for it.

    In an env it acts through `select_action`, as in lerobot's own evaluation. Open loop scores its whole chunks.

    Args:
        policy: The policy object, or the folder of a checkpoint, which also holds the processors.
        preprocessor: With `postprocessor`, it holds the normalisation. Both may be left out where an io normalises.
        keys: The observation's entry for each input feature that is not found by its name, such as
            {"observation.images.top": "cam_high"}. None in place of an entry leaves the feature out.
        task: The task in words; by default the observation's instruction, or the env's `task_description` or `task`.
    """

    def __init__(
        self,
        policy: Any,
        preprocessor: Any = None,
        postprocessor: Any = None,
        keys: Mapping[str, str | None] | None = None,
        task: str | None = None,
    ) -> None:
        if (preprocessor is None) != (postprocessor is None):
            raise ConfigError("LeRobotPolicy takes both the preprocessor and the postprocessor, or neither")
        if not isinstance(keys or {}, Mapping) or not isinstance(task or "", str):
            raise ConfigError(f"LeRobotPolicy takes a dict as keys and text as task, not {keys!r} and {task!r}")
        self._is_from_lerobot_train = False
        if isinstance(policy, str | os.PathLike):
            folder = _model_folder(policy)
            self._is_from_lerobot_train = (folder / "train_config.json").is_file()
            policy, *saved = _load_checkpoint(folder)
            preprocessor, postprocessor = saved if preprocessor is None else (preprocessor, postprocessor)
        self.policy, self.preprocessor, self.postprocessor, self.task = policy, preprocessor, postprocessor, task
        self.keys = dict(keys or {})
        self._features = policy.config.input_features
        for name in self.keys:
            if name not in self._features:
                raise ConfigError(f"keys: {unknown('input feature', name, self._features)}")
        self._predicts_from_queues = False

    @property
    def history(self) -> int | None:
        """How many steps a chunk is predicted from, if more than one."""
        steps = self.policy.config.n_obs_steps
        return steps if steps > 1 else None

    def chunks(self) -> Policy:
        return self._predict_chunk

    def chunks_for(self, io: PolicyIO) -> Policy:
        """`chunks`, laid out as the io's. Some policies, such as Diffusion, train on chunks that start in the past."""
        return partial(self._whole_chunk, io) if io.horizon else self._predict_chunk

    def check_io(self, io: PolicyIO) -> None:
        """Refuse an io with which the policy would act at the wrong steps, or on other numbers than it learned.

        The weights do not show which labels a policy learned. Only lerobot's own training is known to have had the
        recording's own numbers at the right steps, so its checkpoints also take an io that starts at step 0.
        """
        trained = self.policy.config.action_delta_indices or [0]
        if io.action_start != trained[0] and (io.action_start or not self._is_from_lerobot_train):
            raise ConfigError(
                f"the lerobot policy's chunks start at step {trained[0]}, and the io's at step {io.action_start}, so a "
                f"policy that learned this io's labels is {counted(abs(trained[0] - io.action_start), 'step')} off. "
                f"Train and evaluate with an io that is fitted with horizon={len(trained)} and "
                f"action_start={trained[0]}. A policy that lerobot itself trained needs no io"
            )
        stages: list[Any] = [io.coding, *io.sensor_signals.values()]
        if self._is_from_lerobot_train and (io.tokenizer or any(of.normalizer or of.recoding for of in stages)):
            raise ConfigError(
                "lerobot trained this checkpoint on the recording's own numbers, and the io changes them by its "
                "normalisation, offsets, rotations or tokens. Leave the io out, or fit it with normalize=None and none "
                "of the others"
            )
        self._check_normalized_once(io)

    def training_batch(self, batch: Batch, io: PolicyIO | MixtureIO) -> dict[str, Any]:
        """A batch from `gymreel.batches` as the policy's `forward` takes it, after the preprocessor if there is one.

        Args:
            io: That of the batch. It is refused unless its steps are those that the policy's config asks for.
        """
        self._check_action_steps(io)
        for each in io.sources if isinstance(io, MixtureIO) else [io]:
            self._check_normalized_once(each)
        seen, offsets = self.policy.config.observation_delta_indices, list(history_offsets(io.history))
        if offsets != list(seen or [0]):
            raise ConfigError(f"the lerobot policy trains on the observations {seen or [0]}, and the io on {offsets}")
        history = len(offsets) if io.history and seen else None
        inputs = self._inputs(batch.observation, history)
        tensors = self._tensors(inputs | {"action": batch.action})
        pads = {"action_is_pad": ~batch.mask.reshape(*batch.action.shape[:-1], -1).any(axis=-1)}
        for name in inputs.keys() - {"task"} if seen else ():
            tensors[name] = tensors[name] if history else tensors[name][:, None]
            pads[f"{name}_is_pad"] = batch.step[:, None] + offsets < 0
        tensors |= {name: tensor.bool() for name, tensor in self._tensors(pads).items()}
        return tensors if self.preprocessor is None else self.preprocessor(tensors)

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
        """Empty the queues of the policy and its processors, as at the start of a rollout in lerobot."""
        for part in (self.policy, self.preprocessor, self.postprocessor):
            if part is not None:
                part.reset()
        for step in self._preprocessing_steps():
            # Relative actions keep the state that their chunk was predicted from, until the chunk has been played.
            if hasattr(step, "bind_action_queue") and step.enabled:
                step.bind_action_queue(self.policy.count_queued_actions)

    def select_action(self, batch: Any) -> Any:
        """The next action of each row, from the policy's own queue."""
        inputs = self._inputs(batch, history=None)
        with self._inference(inputs):
            return self._run(self.policy.select_action, inputs)

    def _predict_chunk(self, batch: Any) -> Any:
        import torch  # whoever has a lerobot policy has loaded it already

        inputs = self._inputs(batch, self.history)
        with self._inference(inputs):
            if not self._predicts_from_queues:
                self.forget()
                try:
                    return self._run(self.policy.predict_action_chunk, inputs)
                except (RuntimeError, AssertionError) as error:
                    # Nothing declares it: VQ-BeT and TD-MPC read queues that only select_action fills, and Diffusion
                    # wants a time axis even for one step.
                    if isinstance(error, torch.cuda.OutOfMemoryError) or not hasattr(
                        self.policy, "drop_queued_actions"
                    ):
                        raise
            chunk = torch.stack(self._queued_actions(inputs), dim=1)
            self._predicts_from_queues = True
            return chunk

    def _whole_chunk(self, io: PolicyIO, batch: Any) -> Any:
        """lerobot gives `n_action_steps` from the present step on. Earlier rows are never played: they repeat it."""
        config, usual = self.policy.config, getattr(self.policy.config, "n_action_steps", None)
        if usual is None:
            chunk = self._predict_chunk(batch)
        else:
            config.n_action_steps = (io.horizon or 1) + io.action_start
            try:
                chunk = self._predict_chunk(batch)
            finally:
                config.n_action_steps = usual
                self.forget()  # its queues have that length
        return chunk[:, [0] * -io.action_start + [*range(chunk.shape[1])]][:, : io.horizon]

    def _check_normalized_once(self, io: PolicyIO) -> None:
        has_statistics = any("action" in (getattr(step, "stats", None) or ()) for step in self._preprocessing_steps())
        if io.coding.normalizer and has_statistics and self.policy.config.normalization_mapping["ACTION"] != "IDENTITY":
            raise ConfigError(
                "both the io and the lerobot policy's processors normalise. Fit the io with normalize=None, or leave "
                "out the processors if the policy was trained without them"
            )

    def _check_action_steps(self, io: PolicyIO | MixtureIO) -> None:
        trained = list(self.policy.config.action_delta_indices or [0])
        if trained != [*range(io.action_start, io.action_start + (io.horizon or 1))]:
            raise ConfigError(
                f"the lerobot policy's chunk has the actions from step {trained[0]} to {trained[-1]}, and the io's "
                f"those from {io.action_start} to {io.action_start + (io.horizon or 1) - 1}. Fit the io with "
                f"horizon={len(trained)} and action_start={trained[0]}, and train with that"
            )

    def _queued_actions(self, inputs: dict[str, Any]) -> list[Any]:
        """Show `select_action` the history step by step, and take all the actions that it plans at the last."""
        self.forget()
        for step in range(self.history or 1):
            self.policy.drop_queued_actions()
            now = {name: part[:, step] if self.history and name != "task" else part for name, part in inputs.items()}
            first = self._run(self.policy.select_action, now)
        return [first, *(self._run(self.policy.select_action, now) for _ in range(self.policy.count_queued_actions()))]

    @contextmanager
    def _inference(self, inputs: Mapping[str, Any]) -> Iterator[None]:
        """Evaluation mode, and afterwards each module's own mode again."""
        import torch

        config = self.policy.config
        modes = [(module, module.training) for module in self.policy.modules()]
        self.policy.eval()
        try:
            with torch.no_grad(), torch.autocast(torch.device(config.device).type) if config.use_amp else nullcontext():
                yield
        except RuntimeError as error:
            # Another width is no fault in itself: pi0 and SmolVLA pad the state, and keep their base model's width.
            for name, value in inputs.items():
                declared = tuple(self._features[name].shape) if name in self._features else ()
                if len(declared) == 1 and value.shape[-1:] != declared:
                    raise ConfigError(
                        f"the lerobot policy failed on a {name} of {value.shape[-1]} values, where its config has "
                        f"{declared[0]}: {error}"
                    ) from error
            raise
        finally:
            for module, was_training in modes:
                module.training = was_training

    def _tensors(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Floats on the policy's device, with images from 0 to 1 and channels first. The task stays text."""
        import torch

        batch = dict(inputs)
        for name in inputs.keys() - {"task"}:
            tensor = torch.tensor(inputs[name], device=self.policy.config.device).float()
            batch[name] = (tensor / 255).movedim(-1, -3).contiguous() if is_image(inputs[name]) else tensor
        return batch

    def _run(self, method: Callable[[Any], Any], inputs: Mapping[str, Any]) -> Any:
        batch = self._tensors(inputs)
        output = method(batch if self.preprocessor is None else self.preprocessor(batch))
        action = output["action"] if isinstance(output, Mapping) else output  # some also predict video or text
        return action if self.postprocessor is None else self.postprocessor(action)

    def _inputs(self, batch: Any, history: int | None) -> dict[str, Any]:
        """The arrays that the preprocessor takes, by its names, and each row's task."""
        entries = entries_of(batch)
        renamed = {
            new: old for step in self._preprocessing_steps() for old, new in getattr(step, "rename_map", {}).items()
        }
        inputs: dict[str, Any] = {}
        for name, entry in self._entries_by_feature(entries, renamed).items():
            value = np.ascontiguousarray(entries[entry])
            leading = (len(value), history) if history else (len(value),)
            shape = value.shape[-3:] if is_image(value) else tuple(self._features[name].shape)
            if not history and value.shape[: -len(shape)] == (len(value), 1):  # a history of just the present step
                value = value[:, 0]
            inputs[renamed.get(name, name)] = value
            if value.shape[: -len(shape)] != leading:
                advice = f". It looks at {history} steps, so give that as {option('history')}" if history else ""
                raise ConfigError(
                    f"the lerobot policy takes {name} as {(*leading, *shape)}, but {entry} is {value.shape}{advice}"
                )
        rows = len(next(iter(entries.values())))
        inputs["task"] = [self.task] * rows if self.task else list(entries.get("instruction", [""] * rows))
        return inputs

    def _entries_by_feature(self, entries: Mapping[str, Any], renamed: Mapping[str, str]) -> dict[str, str]:
        found, missing = {}, []
        for name in self._features:
            candidates = [self.keys[name]] if name in self.keys else _usual_names(renamed.get(name, name), name)
            if entry := next((entry for entry in candidates if entry in entries), None):
                found[name] = entry
            elif candidates != [None]:
                missing.append(name)
        cameras = {entry for entry, value in entries.items() if is_image(value)}
        if hasattr(self.policy.config, "empty_cameras") and cameras and cameras <= set(found.values()):
            # Such a policy masks the cameras that a robot lacks, and no camera is left over that could be meant.
            missing = [name for name in missing if name in self.keys or name not in self.policy.config.image_features]
        if missing:
            raise ConfigError(
                f"the lerobot policy takes {missing[0]}, but the observation has only {listed(entries)}. "
                f"Say which it is: LeRobotPolicy(..., keys={{{missing[0]!r}: ...}})"
            )
        return found

    def _preprocessing_steps(self) -> list[Any]:
        return list(getattr(self.preprocessor, "steps", ()))


class _Stepping(Lockstep):
    def __init__(self, adapter: LeRobotPolicy) -> None:
        self._adapter = adapter

    def reset(self, mask: np.ndarray) -> None:
        self._adapter.forget()

    def __call__(self, batch: Any) -> Any:
        return self._adapter.select_action(batch)


def _usual_names(*features: str) -> list[str | None]:
    """What an env or a recording may call these features."""
    names: list[str | None] = []
    for feature in features:
        short = feature.removeprefix("observation.")
        camera = short.removeprefix("images.")
        names += [feature, short, camera, f"pixels.{camera}", _SIMULATOR_NAMES.get(short)]
    return names


def _model_folder(path: PathLike) -> Path:
    folders = [Path(path).expanduser() / inner for inner in _MODEL_FOLDERS]
    folder = next((folder for folder in folders if (folder / "config.json").is_file()), None)
    if folder is None:
        raise ConfigError(f"{path} is no folder of a lerobot checkpoint: it has no config.json or pretrained_model")
    return folder


def _load_checkpoint(folder: Path) -> tuple[Any, Any, Any]:
    """The policy and its two processors, as lerobot's evaluation loads them."""
    try:
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    except ModuleNotFoundError as error:
        message = f"the checkpoint {folder} needs the package {error.name}: install the lerobot that trained it"
        raise ModuleNotFoundError(message, name=error.name) from error
    config = PreTrainedConfig.from_pretrained(folder)
    config.pretrained_path = folder
    policy = get_policy_class(config.type).from_pretrained(folder, config=config)
    on_this_device = {"device_processor": {"device": str(config.device)}}
    return policy, *make_pre_post_processors(config, str(folder), preprocessor_overrides=on_this_device)
