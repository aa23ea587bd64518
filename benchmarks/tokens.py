"""Tokenizers: speed beside the original arithmetic, and precision on real recordings.

The rivals are the published formulas, checked here to give the same tokens as ours.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium import spaces

import gymreel

from .harness import Comparison, rate, report, samples, take_turns

MANY = 1_000_000
RT1_BOUNDS = {"world_vector": (1.0, 3), "rotation_delta": (np.pi / 2, 3), "gripper_closedness": (1.0, 1)}
PRECISION_TARGETS = {("uniform", False): 1.85, ("fitted", False): 2.3, ("fitted", True): 4}


def main() -> None:
    if "precision" not in sys.argv:
        report("tokens", speed())
    if "speed" not in sys.argv:
        recordings = real_recordings()
        precision(recordings)
        compression(recordings)


def speed() -> list[Comparison]:
    rng = np.random.default_rng(0)
    comparisons = []
    for count, label in ((None, "one action"), (MANY, "a million actions")):
        for work, rival, ours, theirs in contests(rng, () if count is None else (count,)):
            repeats = 1 if count else 1000
            timed = {"ours": ours, "theirs": theirs}
            rates = take_turns({name: partial(_speed, call, repeats, count or 1) for name, call in timed.items()})
            comparisons.append(Comparison(f"{work}, {label}", rival, *rates.values(), target=2, unit="actions/s"))
    return comparisons


def contests(rng, leading):
    """Each piece of work, with the rival's name, our call and theirs."""
    import tensorflow as tf

    entries = [(key, spaces.Box(-bound, bound, (width,))) for key, (bound, width) in RT1_BOUNDS.items()]
    named = spaces.Dict([("terminate", spaces.MultiBinary(2)), *entries])
    named_action = {key: rng.uniform(box.low, box.high, leading + box.shape).astype("f4") for key, box in entries}
    named_action["terminate"] = np.eye(2, dtype=np.int32)[rng.integers(2, size=leading)]
    joints = rng.normal(0, 0.5, (10_000, 14)).astype("f4")
    action = rng.normal(0, 0.5, (*leading, 14)).astype("f4")
    fitted = {kind: gymreel.fit_tokenizer(kind, joints) for kind in ("rt1", "openvla", "uniform", "fitted")}
    box, openvla = fitted["rt1"].action_space, fitted["openvla"]
    q01, q99, mask = openvla.q01.astype("f4"), openvla.q99.astype("f4"), openvla.mask
    span = (openvla.q99 - openvla.q01 + 1e-8).astype("f4")
    edges = np.linspace(-1, 1, 256)
    centres = (edges[:-1] + edges[1:]) / 2

    def rt1_scaled(values, space):
        values = tf.clip_by_value(values, space.low, space.high)
        return tf.cast((values - space.low) / (space.high - space.low) * 255, tf.int32)

    @tf.function
    def rt1_named(action):
        flags = action["terminate"]
        tf.debugging.assert_equal(tf.reduce_sum(flags, axis=-1), 1)
        parts = [rt1_scaled(action[key], space) for key, space in entries]
        return tf.concat([tf.argmax(flags, axis=-1, output_type=tf.int32)[..., None], *parts], axis=-1)

    rt1_joints = tf.function(lambda values: rt1_scaled(values, box))
    rt1_decode = tf.function(lambda tokens: tf.cast(tokens, tf.float32) / 255 * (box.high - box.low) + box.low)

    def digitize(values):
        return 32000 - np.digitize(np.clip(values, -1.0, 1.0), edges)

    def normalise_and_digitize(values):
        return digitize(np.where(mask, np.clip(2 * (values - q01) / span - 1, -1, 1), values))

    def openvla_decode(ids):
        values = centres[np.clip(32000 - ids - 1, 0, 254)]
        return np.where(mask, 0.5 * (values + 1) * (q99 - q01) + q01, values)

    # TensorFlow is handed its own tensors, and keeps them: conversion is not counted against it.
    tensor, named_tensors = tf.constant(action), tf.nest.map_structure(tf.constant, named_action)
    tokens, ids = fitted["rt1"].encode(action), openvla.encode(action)
    under_tf, by_digitize = "RT-1 under tf.function", "OpenVLA's np.digitize"
    bare = gymreel.OpenVLATokenizer(spaces.Box(-1, 1, (14,)))
    same = [
        (
            "rt1 encode, RT-1's Dict",
            under_tf,
            gymreel.RT1Tokenizer(named).encode,
            named_action,
            rt1_named,
            named_tensors,
        ),
        ("rt1 encode", under_tf, fitted["rt1"].encode, action, rt1_joints, tensor),
        ("rt1 decode", under_tf, fitted["rt1"].decode, tokens, rt1_decode, tf.constant(tokens, tf.int32)),
        ("openvla encode", by_digitize, openvla.encode, action, normalise_and_digitize, action),
        ("openvla encode, normalised already", by_digitize, bare.encode, action, digitize, action),
        ("openvla decode", "OpenVLA's lookup", openvla.decode, ids, openvla_decode, ids),
    ]
    for work, rival, ours, our_input, theirs, their_input in same:
        agree = np.isclose(ours(our_input), theirs(their_input), rtol=0, atol=1e-5).mean()
        if agree < 0.9999:
            sys.exit(f"{work}: only {agree:.2%} of the results equal the rival's")
        yield work, rival, partial(ours, our_input), partial(theirs, their_input)
    for kind in ("uniform", "fitted"):
        yield (
            f"{kind} encode",
            by_digitize,
            partial(fitted[kind].encode, action),
            partial(normalise_and_digitize, action),
        )


def _speed(call: Callable[[], object], repeats: int, actions: int) -> float:
    def work() -> int:
        for _ in range(repeats):
            call()
        return repeats * actions

    return rate(work)


def real_recordings():
    """Each recording as a list of episodes, each with its actions and its states."""
    folders = {"ALOHA": "aloha-hdf5", "GR-1": "lerobot-v20-gr1", "Koch": "lerobot-v21-no-videos"}
    datasets = {name: gymreel.open_dataset(samples() / folder) for name, folder in folders.items()}
    return {name: [(ep.actions, ep.observations["state"]) for ep in dataset] for name, dataset in datasets.items()}


def precision(recordings) -> None:
    print("\nRT-1's RMS error over ours, with 256 tokens: on the data of the fit / on episodes left out of it.")
    print(f"\n| kind | {' | '.join(recordings)} | target |\n|---|{'---|' * (len(recordings) + 1)}")
    for relative in (False, True):
        for kind in ("uniform", "quantile", "fitted"):
            gains = [_gains(kind, relative, episodes) for episodes in recordings.values()]
            cells = " | ".join(f"{seen:.1f}× / {unseen:.1f}×" for seen, unseen in gains)
            target = PRECISION_TARGETS.get((kind, relative))
            verdict = "" if target is None else f"{target}×" + " (missed)" * (min(seen for seen, _ in gains) < target)
            print(f"| {kind}{', relative' * relative} | {cells} | {verdict} |")
    print(
        f"\n| left out, with the range of the fit alone | {' | '.join(recordings)} |\n|---|{'---|' * len(recordings)}"
    )
    for kind, relative in (("rt1", False), ("fitted", False), ("fitted", True)):
        audits = [list(_left_out(kind, episodes, relative=relative)) for episodes in recordings.values()]
        cells = " | ".join(
            f"{_pooled(each, episodes):.2%} error, {_mean(each, lambda audit: audit.clipped.mean()):.1%} clipped"
            for each, episodes in zip(audits, recordings.values(), strict=True)
        )
        print(f"| {kind}{', relative' * relative} | {cells} |")


def compression(recordings) -> None:
    print("\nFAST on chunks of 50 steps, in episodes left out of the fit.\n")
    print("| recording | scale | tokens a chunk | binning | RMS error | `uniform` bins for that error |")
    print("|---|---|---|---|---|---|")
    for name, episodes in recordings.items():
        actions = [actions for actions, _ in episodes]
        space = gymreel.fit_tokenizer("uniform", actions).action_space
        for scale in (10, 50):
            audits = list(_left_out("fast", episodes, horizon=50, scale=scale, space=space))
            error, tokens = _pooled(audits, episodes), _mean(audits, lambda audit: audit.tokens_per_chunk)
            errors = (
                (n, gymreel.fit_tokenizer("uniform", space, n).audit(actions).pooled_error) for n in range(2, 4096)
            )
            bins = next(n for n, binned in errors if binned <= error)
            print(f"| {name} | {scale} | {tokens:.0f} | {50 * space.shape[0]} | {error:.2%} | {bins} |")


def _gains(kind, relative, episodes):
    """Left-out episodes are coded within the whole recording's bounds, as in the replay env."""
    actions, states = map(list, zip(*episodes, strict=True))
    rt1 = gymreel.fit_tokenizer("rt1", actions)
    seen = gymreel.fit_tokenizer(kind, actions, relative=relative, state=states).audit(actions, states).pooled_error
    unseen = _pooled(list(_left_out(kind, episodes, relative=relative, space=rt1.action_space)), episodes)
    baseline = rt1.audit(actions).pooled_error
    return baseline / seen, baseline / unseen


def _left_out(kind, episodes, **options):
    """An audit of each episode by a tokenizer fitted to all the others."""
    for index, episode in enumerate(episodes):
        actions, states = map(list, zip(*episodes[:index], *episodes[index + 1 :], strict=True))
        yield gymreel.fit_tokenizer(kind, actions, state=states, **options).audit(*episode)


def _pooled(audits, episodes):
    span = np.ptp(np.concatenate([actions for actions, _ in episodes]), axis=0)
    return np.sqrt(_mean(audits, lambda audit: np.mean((audit.rms_error / np.where(span > 0, span, 1)) ** 2)))


def _mean(audits, figure):
    return np.average([figure(audit) for audit in audits], weights=[audit.steps for audit in audits])


if __name__ == "__main__":
    main()
