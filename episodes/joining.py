"""Several recordings of one robot as one store: matching their joints, and naming whatever differs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, permutations, product
from typing import Any

import numpy as np
from gymnasium import Space

from ..actions.layout import ActionLayout
from ..actions.quantities import Quantities
from ..configs.robot import RobotProfile
from ..support.errors import ConfigError, DatasetError, listed
from ..support.lazy import lazy_property
from .index.checking import ACTION, ARRAY, CAMERA, LABEL, OBSERVATION, REWARD, STATE
from .schema.numbers import DatasetSchema
from .store import Column, Description, Scope, Spans
from .views import Read, View

_SAME_RATE = 0.002  # as near as 29.97 is to 30
_MOST_SAMPLED = 20  # sources whose schemas are found, since each reads a sample of its numbers

# The sizes of two recordings vary too much to tell degrees from centimetres.
_UNITS = {
    "degrees and radians (57.29578) or centimetres and metres (100)": 180 / math.pi,
    "millimetres and metres (1000)": 1000,
}
_STEPS_FOR_UNITS = 256
_STEPS_FOR_KINDS = 100  # in fewer, a state that lags seems not to follow its target
# How far from the units' ratio those of two recordings' sizes, and of their ranges, may lie.
_SIZES_VARY, _RANGES_VARY = 3, 6


class Joined(View):
    """The episodes of several sources, with their joints in the order of the first that names them.

    Args:
        names: What each source is called, in messages and in ids.
        only_shared: Leave out the cameras, sensors and rewards that differ, and do not refuse them.
        has_long_ids: Put a source's name before its ids even where they are unique without it.
    """

    def __init__(self, sources: Sequence[Spans], names: Sequence[str], only_shared: bool, has_long_ids: bool) -> None:
        super().__init__(*sources)
        self._names, self._only_shared, self._has_long_ids = names, only_shared, has_long_ids
        self._described = described = [source.store.description for source in sources]
        self._assumed: list[str] = []
        self._joints: dict[str, list[str]] = {}
        self._orders: dict[tuple[str, int], list[int]] = {}  # by column and source, where joints have another order
        differences = list(self._rates_that_differ())
        differences += self._match_joints(ACTION, [(each.action_names, each.layout.labels) for each in described])
        unshared = dict(self._unshared())
        if all("state" in each.sensors for each in described):
            numbered = [[f"state_{n}" for n in range(len(each.state_names))] for each in described]
            differences += self._match_joints(
                STATE, list(zip((d.state_names for d in described), numbered, strict=True))
            )
        self._sensor_joints: dict[str, list[str]] = {}
        for number, each in enumerate(described):
            for name, own in each.sensor_joints.items():
                if (joints := self._sensor_joints.setdefault(name, own)) != own and sorted(joints) == sorted(own):
                    self._orders[OBSERVATION + name, number] = [own.index(joint) for joint in joints]
        if unshared and not only_shared:
            advice = "rename them alike, or concat with only_shared=True to leave them out"
            differences.append(f"{'; '.join(unshared.values())} ({advice})")
        if differences:
            raise DatasetError(f"{listed(names)} cannot be joined: {'; '.join(differences)}")
        self._left_out = unshared

    def ids(self, each: Sequence[Sequence[str]]) -> list[list[str]]:
        """The sources' own ids, after their source's name wherever two would be the same."""
        if not self._has_long_ids and len(set(chain(*each))) == sum(map(len, each)):
            return list(map(list, each))
        return [[f"{name}/{own}" for own in ids] for name, ids in zip(self._names, each, strict=True)]

    def check_units(self) -> None:
        """Refuse numbers that seem to be in different units, unless profiles vouch for both recordings."""
        sources = {number: source for number, source in enumerate(self.sources) if len(source.rows)}
        for column in self._joints if len(sources) > 1 else ():
            samples = {number: self._sample(column, number) for number in sources}
            for number, other, joints, ratio, units in self._other_units(column, samples):
                large, small = self._names[number], self._names[other]
                fact = (
                    f"the {column.removeprefix(OBSERVATION)} is about {round(ratio) or ratio:g} times as large in "
                    f"{large} as in {small} (as in {listed(self._joints[column][joint] for joint in joints)})"
                )
                if not (self._described[number].robot and self._described[other].robot):
                    raise DatasetError(
                        f"{listed(self._names)} cannot be joined: {fact}, as with {units}. Open {large} with a "
                        "robot profile whose action_divisors and state_divisors have the number in brackets for "
                        "each joint in those units. If the units are the same, open each with a profile"
                    )
                self._assumed.append(f"the profiles give the same units, although {fact}")

    def _other_units(
        self, column: str, samples: dict[int, np.ndarray]
    ) -> Iterator[tuple[int, int, list[int], float, str]]:
        """A source that seems to need dividing, one that does not, the joints, the ratio, and what it is that of."""
        smallest = min(samples, key=lambda number: np.abs(samples[number]).mean())
        for number, (units, ratio) in product(samples, _UNITS.items()):
            if joints := _scaled_joints(samples[smallest], samples[number], ratio):
                yield number, smallest, joints, ratio, units
        divided = {divisor: number for number in samples for divisor in self._described[number].divisors}
        for (divisor, other), number in product(divided.items(), samples):
            if divisor.vector != column.removeprefix(OBSERVATION) or divisor.joint not in self._joints[column]:
                continue
            joint, ratio = self._joints[column].index(divisor.joint), abs(divisor.by)
            is_divided = any(each[:2] == divisor[:2] for each in self._described[number].divisors)
            if is_divided or _is_near(ratio, 1, _SIZES_VARY):
                continue
            own, undone = samples[number][:, joint], samples[other][:, joint] * ratio
            if _is_near(abs(own).max(), abs(undone).max(), 2) and _is_near(np.ptp(own), np.ptp(undone), 3):
                yield number, other, [joint], ratio, f"the divisor that only {self._names[other]} has ({divisor.by:g})"

    def _sample(self, column: str, number: int) -> np.ndarray:
        """Evenly spaced steps of a source, with the joints in the shared order."""
        source = self.sources[number]
        edges = np.append(0, (source.stops - source.starts).cumsum())
        steps = np.linspace(0, edges[-1] - 1, _STEPS_FOR_UNITS).astype(int)
        episodes = edges.searchsorted(steps, side="right") - 1
        values = Column(source, column).at(episodes, steps - edges[episodes]).reshape(len(steps), -1)
        return values[:, self._orders.get((column, number), slice(None))].astype(float)

    def over(self, *sources: Spans) -> "Joined":
        return Joined(sources, self._names, self._only_shared, self._has_long_ids)

    def whole(self, scope: Scope) -> tuple[Spans, list[str]]:
        wholes = {source.store: source.store.whole(scope) for source in self.sources}
        sources, ids = [], []
        for number, source in enumerate(self.sources):
            spans, own = wholes[source.store]
            is_repeat = any(earlier.store is source.store for earlier in self.sources[:number])
            sources.append(spans.take(slice(0)) if is_repeat else spans)
            ids.append([] if is_repeat else own)
        return Spans.entire(self.over(*sources)), list(chain(*self.ids(ids)))

    def with_robot(self, robot: RobotProfile | None, rows: np.ndarray) -> View:
        if self._orders and robot:
            raise ConfigError("these recordings store their joints in different orders; give each its profile first")
        return super().with_robot(robot, rows)

    def shown_name(self, name: str) -> str | None:
        return None if name in self._left_out else name

    def values(self, name: str, source: int, read: Read, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        values = read(rows, steps)
        if order := self._orders.get((name, source)):
            values = values[..., order]
        return values.astype(self.description.dtypes.get(name, values.dtype), copy=False)

    @lazy_property
    def description(self) -> Description:
        described, model = self._described, self._described[self._model]

        def union(field: str, kind: str = "") -> list[str]:
            names = chain(*(getattr(each, field) for each in described))
            return [name for name in dict.fromkeys(names) if kind + name not in self._left_out]

        dtypes = {
            name: np.result_type(*(each.dtypes[name] for each in described if name in each.dtypes))
            for name in union("dtypes")
        }
        layout, cameras = model.layout, {name: shape for each in described for name, shape in each.cameras.items()}
        if not layout.is_dict:
            layout = ActionLayout.recorded((("", layout.space.shape or (), dtypes[ACTION].name),))
        has_state = STATE in dtypes
        return replace(
            model,
            format="+".join(dict.fromkeys(chain(*(each.format.split("+") for each in described)))),
            robot=model.robot if all(each.robot == model.robot for each in described) else None,
            fps=next((each.fps for each in described if each.fps), None),
            layout=layout,
            action_names=self._joints[ACTION],
            state_names=self._joints[STATE] if has_state else [],
            state_groups=model.state_groups if has_state else {},
            sensors={name: model.sensors[name] for name in union("sensors", OBSERVATION)},
            sensor_joints=self._sensor_joints,
            cameras={name: cameras[name] for name in union("cameras", CAMERA)},
            depth_cameras=union("depth_cameras", CAMERA),
            unrecorded_cameras=[name for name in union("unrecorded_cameras", CAMERA) if name not in cameras],
            arrays=union("arrays", ARRAY),
            labels=union("labels", LABEL),
            dtypes=dtypes,
            declared_space=self._shared_space(),
            notes=[*union("notes"), *(f"left out, since {reason}" for reason in self._left_out.values())],
            assumed=[*union("assumed"), *self._assumed],
            divisors=list(dict.fromkeys(chain(*(each.divisors for each in described)))),
        )

    @lazy_property
    def schema(self) -> DatasetSchema:
        model, own = self.sources[self._model].store.schema, self.description
        roles = {
            "sensors": list(own.sensors),
            "cameras": [name for name in own.cameras if name not in own.depth_cameras],
            "depth_cameras": own.depth_cameras,
            "arrays": own.arrays,
            "reward": [REWARD] if REWARD in own.dtypes else [],
            "labels": own.labels,
        }
        action, state = self._quantities(ACTION, own.action_names), Quantities(())
        if STATE in own.dtypes:
            self._check_positions()
            are_borrowed = model.state.names != self._described[self._model].state_names  # from a profile's action
            state = self._quantities(STATE, model.state.names if are_borrowed else own.state_names)
        else:
            action = replace(action, columns=tuple(replace(each, position=None, follower=None) for each in action))
        return replace(model, action=action, state=state, roles=roles, fps=own.fps)

    def _quantities(self, column: str, names: Sequence[str]) -> Quantities:
        """The model's, with the others' rotations too: an angle may cross its cut in only one of them."""
        what, found = column.removeprefix(OBSERVATION), dict[int, Quantities]()
        for number in self._sampled:
            own = getattr(self.sources[number].store.schema, what)
            own = own.reordered(self._orders.get((column, number), range(len(own)))).named(names)
            for other, earlier in found.items():
                trusts_data = not (self._is_brief(number) or self._is_brief(other))
                for columns, theirs, ours in earlier.disagreements(own, trusts_data):
                    raise DatasetError(
                        f"{listed(self._names)} cannot be joined: the {what} has {columns} as {theirs} in "
                        f"{self._names[other]}, and as {ours} in {self._names[number]}"
                    )
            found[number] = own
        return reduce(Quantities.with_rotations_of, found.values())

    def _check_positions(self) -> None:
        """A state column is its namesake's position unless the data denies it, so then the states differ."""
        held: dict[int, dict[str, bool]] = {}
        for number in self._sampled:
            store, state_names = self.sources[number].store, self._described[number].state_names
            namesakes = [each for each in store.schema.action if each.name in state_names and not each.gripper]
            held[number] = {} if self._is_brief(number) else {q.name: q.position is not None for q in namesakes}
        for one, other in permutations(held, 2):
            lost = [name for name, is_held in held[one].items() if is_held and held[other].get(name) is False]
            if len(lost) > 2:
                raise DatasetError(
                    f"{listed(self._names)} cannot be joined: the state has the position of {listed(lost)} in "
                    f"{self._names[one]}, and something else, or other units, in {self._names[other]}"
                )

    def _is_brief(self, number: int) -> bool:
        return bool(self.sources[number].store.steps.sum() < _STEPS_FOR_KINDS)

    @property
    def _sampled(self) -> list[int]:
        count = len(self.sources)
        spread = np.linspace(0, count - 1, min(count, _MOST_SAMPLED)).round().astype(int).tolist()
        return list(dict.fromkeys([self._model, *spread]))

    @lazy_property
    def _model(self) -> int:
        """The first source that has the joints' names in their order. One without names has that order too."""
        fits = [
            each.action_names == self._joints[ACTION] and (STATE, number) not in self._orders
            for number, each in enumerate(self._described)
        ]
        return fits.index(True) if True in fits else 0

    def _shared_space(self) -> Space | None:
        space = self._described[0].declared_space
        is_shared = not self._orders and all(each.declared_space == space for each in self._described)
        return space if is_shared else None

    def _rates_that_differ(self) -> Iterator[str]:
        rates = {name: each.fps for name, each in zip(self._names, self._described, strict=True) if each.fps}
        if rates and not math.isclose(min(rates.values()), max(rates.values()), rel_tol=_SAME_RATE):
            stated = listed(f"{name} has {fps:g} Hz" for name, fps in rates.items())
            yield f"the rates differ: {stated} (resample them to one)"
        elif rates and len(rates) < len(self._names):
            unknown = listed(name for name in self._names if name not in rates)
            self._assumed.append(f"the rate of {unknown} is that of {next(iter(rates))}")

    def _match_joints(self, column: str, names: Sequence[tuple[list[str], list[str]]]) -> list[str]:
        """`names` has each source's own, and those that it would have if its files gave none."""
        what, layouts = column.removeprefix(OBSERVATION), [each.layout for each in self._described]
        model = next((number for number, (own, numbered) in enumerate(names) if own != numbered), 0)
        self._joints[column] = joints = names[model][0]
        differences, first = [], self._names[model]
        for number, (source, (own, numbered)) in enumerate(zip(self._names, names, strict=True)):
            is_dict = column == ACTION and layouts[number].is_dict
            if column == ACTION and _form(layouts[number]) != _form(layouts[model]) and len(own) == len(joints):
                forms = f"{layouts[number].space} in {source}, and {layouts[model].space} in {first}"
                differences.append(f"the action is {forms}")
            elif own == joints:
                continue
            elif own == numbered and len(own) == len(joints):
                self._assumed.append(f"the {what} of {source}, which has no names, has the joints of {first} in order")
            elif sorted(own) == sorted(joints) and not is_dict:
                self._orders[column, number] = [own.index(joint) for joint in joints]
            else:
                extra, lacking = [n for n in own if n not in joints], [n for n in joints if n not in own]
                differences.append(
                    f"the {what} of {source} has {len(own)} joints and that of {first} {len(joints)}; "
                    f"only {source} has {listed(extra)}, and only {first} has {listed(lacking)}"
                )
        return differences

    def _unshared(self) -> Iterator[tuple[str, str]]:
        """The columns and tracks that some source lacks, or has in another shape, each with a text that says so."""
        forms = []
        for source, each in zip(self.sources, self._described, strict=True):
            absent = [*each.unrecorded_cameras, *source.store.lacking(source.rows)]
            own: dict[str, str | None] = {CAMERA + name: None for name in absent}  # its videos are missing
            own |= {OBSERVATION + name: str(shape) for name, shape in each.sensors.items()}
            own |= {CAMERA + name: f"{shape} of {each.dtypes[CAMERA + name]}" for name, shape in each.cameras.items()}
            forms.append(
                own | dict.fromkeys([ARRAY + name for name in each.arrays] + [REWARD] * (REWARD in each.dtypes))
            )
        for name in dict.fromkeys(chain(*forms)):
            what = "the " + name.replace(OBSERVATION, "sensor ", 1).replace("/", " ", 1)
            shapes = {source: own[name] for source, own in zip(self._names, forms, strict=True) if name in own}
            if len(shapes) < len(forms):
                if name in {
                    key for each in self._described for key in (*each.dtypes, *(ARRAY + a for a in each.arrays))
                }:
                    yield name, f"{what} is only in {listed(shapes)}"
            elif len(set(filter(None, shapes.values()))) > 1:
                yield name, f"{what} is " + listed(f"{shape} in {source}" for source, shape in shapes.items() if shape)


def _scaled_joints(small: np.ndarray, large: np.ndarray, ratio: float) -> list[int]:
    """The joints whose size and range both differ by about `ratio`, if they are too many for chance."""
    sizes, ranges = np.abs([small, large]).max(axis=1), np.ptp([small, large], axis=1)
    fits_units = (sizes[0] < 3 * math.pi) & (sizes[1] > 3 * math.pi)  # few arms go that far in radians or metres
    is_scaled = _is_near(sizes[1], sizes[0] * ratio, _SIZES_VARY) & _is_near(ranges[1], ranges[0] * ratio, _RANGES_VARY)
    joints = np.flatnonzero(fits_units & is_scaled)
    return joints.tolist() if len(joints) >= max(2, (ranges > 0).all(axis=0).sum() / 3) else []


def _is_near(measure: Any, expected: Any, slack: float) -> Any:
    return (measure > expected / slack) & (measure < expected * slack)


def _form(layout: ActionLayout) -> list[tuple[str, tuple[int, ...], bool]]:
    return [(part.name, part.space.shape, part.space.dtype.kind == "f") for part in layout.parts]
