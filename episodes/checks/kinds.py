"""The kinds of finding, the most harmful first."""

from typing import Literal, NamedTuple

EpisodeVerdict = Literal["drop", "review", "trim", "keep"]
VERDICTS: tuple[EpisodeVerdict, ...] = ("drop", "review", "trim", "keep")  # the worst first


class Kind(NamedTuple):
    """A kind of finding.

    Attributes:
        title: Its name for a reader.
        why: What it does to training.
        verdict: What it makes of an episode that has it.
        if_shared: The same, where most of the recording has it.
        is_damage: Whether the data is certainly broken, and not just suspicious.
    """

    title: str
    why: str
    verdict: EpisodeVerdict
    if_shared: EpisodeVerdict
    is_damage: bool = False


KINDS = {
    "unreadable": Kind(
        "Episodes that cannot be read", "A loader stops with an error when it reaches them.", "drop", "drop", True
    ),
    "missing_camera": Kind(
        "Missing camera files", "A loader that asks for the camera stops with an error.", "drop", "review", True
    ),
    "bad_frame": Kind(
        "Frames that do not decode", "Training stops when it draws such a frame, maybe hours in.", "drop", "drop", True
    ),
    "not_finite": Kind("NaN or infinity", "One such value makes a loss or a statistic NaN.", "drop", "drop", True),
    "action_equals_state": Kind(
        "Action equal to state",
        "A policy learns to copy its input. It scores perfectly on the recording, and the robot stands still.",
        "review",
        "review",
    ),
    "reversed_joint": Kind(
        "State that moves against its action",
        "The two have opposite signs, so relative actions, and a robot with either convention, go the wrong way.",
        "review",
        "review",
    ),
    "scale_mismatch": Kind(
        "Action and state on different scales",
        "The two are probably in different units, which spoils normalisation and relative actions.",
        "review",
        "review",
    ),
    "frozen_camera": Kind(
        "Frozen cameras",
        "Different actions get the same image, so a policy learns to ignore the camera.",
        "review",
        "review",
    ),
    "black_camera": Kind(
        "Black or blank cameras",
        "A policy learns to act without seeing, or spends time on nothing.",
        "review",
        "review",
    ),
    "jump": Kind(
        "Jumps",
        "No joint moves that fast. The value stretches the statistics, and a policy may copy the jerk.",
        "review",
        "review",
    ),
    "stalled_joint": Kind(
        "Joints that stall short of their command",
        "The joint is blocked, overloaded or at a limit, so a policy learns commands that the robot did not follow.",
        "review",
        "keep",
    ),
    "duplicate_episode": Kind(
        "Duplicate episodes",
        "A copy counts twice in training, and a copy in the test data makes the score too good.",
        "drop",
        "drop",
    ),
    "stale_start": Kind(
        "First state left over from the episode before",
        "The first action is paired with a pose that the robot was no longer in.",
        "trim",
        "trim",
    ),
    "clock": Kind(
        "Drifting or irregular clocks",
        "Steps are not as far apart as the rate says, so a policy that runs at that rate moves at another speed.",
        "review",
        "keep",
    ),
    "idle_start": Kind(
        "Idle starts", "A policy learns to wait in the start pose, and may never leave it.", "trim", "trim"
    ),
    "idle_episode": Kind("Episodes without motion", "They teach a policy to do nothing.", "review", "review"),
    "constant_joint": Kind(
        "Constant joints",
        "An unused joint is harmless, but one that should move points to a dead sensor or a lost command.",
        "review",
        "keep",
    ),
    "action_is_next_state": Kind(
        "Action copied from the next state",
        "The real commands were not recorded. That works for free motion, but loses the force of a grip or a push.",
        "keep",
        "keep",
    ),
    "declared_camera": Kind(
        "Cameras without a video folder",
        "gymreel ignores such a camera, but other loaders stop with an error.",
        "keep",
        "keep",
    ),
}
