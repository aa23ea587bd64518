"""ManiSkill: groups `traj_N`, and a JSON file beside them with the task and each episode's facts."""

from collections.abc import Callable
from typing import Any

from ...files import File, natural_order, reading
from ..fields import add_fields
from ..reader import Scan
from .robomimic import Robomimic, episode_groups


class ManiSkill(Robomimic):
    name = "maniskill"
    scans_in_workers = True
    usual_fps = 20

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        return next(iter(file)).startswith("traj_") and bool(episode_groups(file))

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(f"{name.rpartition('.')[0]}.json")]

    def episode_names(self, name: str, file: Any) -> list[str]:
        return sorted({*super().episode_names(name, file), *self._facts(name)[1]}, key=natural_order)

    def file_fields(self, name: str) -> dict[str, Any]:
        return self._facts(name)[0]

    def scanner(self, name: str, file: Any) -> Callable[[str, str], Scan]:
        scan_group, facts = super().scanner(name, file), self._facts(name)[1]

        def scan_with_facts(episode: str, episode_id: str) -> Scan:
            scan = scan_group(episode, episode_id)
            add_fields(scan, facts.get(episode, {}))
            return scan

        return scan_with_facts

    def _facts(self, name: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """What the JSON file says of all episodes, and of each."""
        file = self.tree.file(self.companions(name)[0])
        if not file.exists:
            return {}, {}
        with reading(file):
            shared = _present(file.read_json())
            return shared, {f"traj_{int(facts['episode_id'])}": _present(facts) for facts in shared.pop("episodes", ())}


def _present(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value is not None}
