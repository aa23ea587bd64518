"""How far an action is from the recorded one."""

import numpy as np

from ...actions.layout import ActionLayout


class ErrorMeasure:
    """Mean absolute error as a share of each joint's range: overall, and for each arm."""

    def __init__(self, ranges: np.ndarray, arms: dict[str, list[int]], layout: ActionLayout) -> None:
        groups = {"action_error": list(range(layout.width))} | {
            f"{side}_error": joints for side, joints in arms.items()
        }
        self._names = list(groups)
        self._is_discrete = layout.is_discrete
        self._weights = np.zeros((layout.width, len(groups)))
        for column, joints in enumerate(groups.values()):
            self._weights[joints, column] = 1 / np.where(ranges > 0, ranges, 1)[joints] / len(joints)

    def __call__(self, actions: np.ndarray, recorded: np.ndarray) -> dict[str, float]:
        """The errors of flat actions, one or a chunk of them. A discrete action's is 0 or 1."""
        if self._is_discrete:
            return {"action_error": float(np.mean(actions != recorded))}
        errors = np.abs(np.subtract(actions, recorded, dtype=float)) @ self._weights
        return dict(zip(self._names, (errors if errors.ndim == 1 else errors.mean(axis=0)).tolist(), strict=True))

    def of_invalid_action(self) -> dict[str, float]:
        """What stands for an action that could not be decoded: every joint off by its whole range."""
        return dict.fromkeys(self._names, 1.0)
