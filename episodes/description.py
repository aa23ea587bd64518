"""What is true of a dataset whichever of its episodes are chosen."""

from copy import deepcopy
from dataclasses import dataclass

from gymnasium import spaces

from ..actions.layout import ActionLayout
from .formats.reader import COLOUR_ORDER
from .index.schema import arms_by_name
from .recording import Recording


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """The format, rate, cameras and names of a recording. Every `Dataset` has these."""

    _recording: Recording

    @property
    def format(self) -> str:
        return self._recording.index.reader.name

    @property
    def robot(self) -> str | None:
        """The name of the profile in use."""
        return self._recording.robot.name if self._recording.robot else None

    @property
    def fps(self) -> float | None:
        """The stored rate, else the robot's, else the one usual for the format."""
        robot = self._recording.robot
        return self._stored_fps or (robot.fps if robot else None) or self._recording.index.reader.usual_fps

    @property
    def cameras(self) -> list[str]:
        """The colour cameras, which observations hold by default."""
        return list(self._recording.schema.colour_cameras)

    @property
    def depth_cameras(self) -> list[str]:
        """Depth and other 16-bit or float cameras. They are decoded only when named in `cameras=`."""
        return list(self._recording.schema.depth_cameras)

    @property
    def unrecorded_cameras(self) -> list[str]:
        """Cameras that the metadata lists, but that have no video folder."""
        return [
            name
            for name in self._recording.index.reader.unrecorded_cameras
            if name not in self._recording.schema.cameras
        ]

    @property
    def arrays(self) -> list[str]:
        """Point clouds and other large columns, which `episode.array` reads."""
        return list(self._recording.schema.arrays)

    @property
    def assumed(self) -> list[str]:
        """What the files cannot tell, and what was taken to be true."""
        rate = [f"{self.fps:g} Hz, since the files store no rate"] if self.fps and not self._stored_fps else []
        if len(rates := self._recording.schema.rates) > 1:
            rate = [f"{self.fps:g} Hz, the commonest of the {len(rates)} rates that the files store"]
        assumed = [*rate, *self._recording.index.reader.assumed, *self._recording.schema.assumed]
        is_order_given = self._recording.swapped_cameras is not None
        return [text for text in assumed if not (is_order_given and text.startswith(COLOUR_ORDER))]

    @property
    def notes(self) -> list[str]:
        """What is in the recording and was left out, and what was assumed."""
        left_out = [f"the column {name} is left out" for name in self._recording.schema.left_out]
        return [*self._recording.index.reader.notes, *left_out, *(f"assumed: {text}" for text in self.assumed)]

    @property
    def action_names(self) -> list[str]:
        return list(self._recording.action_names)

    @property
    def state_names(self) -> list[str]:
        return list(self._recording.state_names)

    @property
    def action_groups(self) -> dict[str, list[int]]:
        """The action's columns for each group that the recording names, in order, as GR00T's sets do."""
        return deepcopy(self._recording.schema.action_groups)

    @property
    def state_groups(self) -> dict[str, list[int]]:
        """The state's columns for each group that the recording names."""
        return deepcopy(self._recording.schema.state_groups)

    @property
    def arms(self) -> dict[str, list[int]]:
        """The action's columns for the `left` and the `right` arm; empty where the names do not tell."""
        return arms_by_name(self.action_names)

    @property
    def action_layout(self) -> ActionLayout:
        return self._recording.layout

    @property
    def declared_action_space(self) -> spaces.Space | None:
        """The action space that the recording stores, if it does and no profile changes the actions."""
        return None if self._recording.robot else deepcopy(self._recording.index.reader.action_space)

    @property
    def _stored_fps(self) -> float | None:
        return self._recording.index.reader.fps or next(iter(self._recording.schema.rates), None)
