"""A program: the ranks of a job, their groups, one step's ops, and the hard constraints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import force_setattr

from placer.core import files
from placer.core.arrays import Groups, Ints, ramps
from placer.core.errors import InputError, check_choice, check_limit, choose_from, located
from placer.core.units import Size
from placer.program.compute import Compute
from placer.program.op import MAX_MEMBERS, MAX_RANKS, Op

Count = Annotated[int, Meta(ge=1)]
GroupName = str | tuple[str, ...]

MAX_AXES = 32
MAX_WORK = 1 << 30  # each op's ranks, summed over the ops


class _OtherFile(NamedTuple):
    """A file that gets mistaken for a program."""

    key: str  # that tells it
    what: str
    belongs_to: str


_OTHER_FILES = (
    _OtherFile("model_type", "a model's config", "`placer model`"),
    _OtherFile("traceEvents", "a profiler trace", "`placer trace`"),
    _OtherFile("machines", "a cluster", "--cluster"),
    _OtherFile("ranks", "a mapping", "--mapping or `placer exec`"),
)


class Pin(NamedTuple):
    """The device that a rank must run on."""

    host: str
    device: int


class Needs(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What every device must offer."""

    memory: Size | None = None
    device_type: str | None = None

    def __post_init__(self) -> None:
        if self.device_type is not None:
            force_setattr(self, "device_type", files.device_type_named(self.device_type))


class Program(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    dict=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
):
    """A job's traffic. Its fields are the keys of program.json.

    >>> program = Program(mesh={"dp": 2, "tp": 2}, ops=(Op("all_reduce", "dp", bytes="1GB"),))
    >>> program.members("dp").to_lists()
    [[0, 2], [1, 3]]
    """

    version: int = files.FORMAT_VERSION
    world_size: Annotated[int, Meta(ge=0)] = 0
    mesh: dict[str, Count] = {}
    batch: Count | None = None
    groups: dict[str, tuple[tuple[int, ...], ...]] = {}
    ops: tuple[Op, ...]
    compute: Compute | None = None
    needs: Needs = Needs()
    keep_together: dict[str, str] = {}
    pin: dict[str, str] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "world_size", self._count_ranks())
        self._check_extent()
        self._check_named_groups()
        for index, op in enumerate(self.ops):
            with located(f"ops[{index}]"):
                self._check_op(op)
        levels = {name: level.strip().lower() for name, level in self.keep_together.items()}
        force_setattr(self, "keep_together", levels)
        self._check_keep_together()
        self._check_compute()
        self.pins()  # refuses a wrong one
        files.check_printable(self)

    @classmethod
    def load(cls, source: Program | files.FilePath | dict[str, Any]) -> Self:
        """A program from a file (`-` is standard input), or from a dict with the file's keys."""
        if isinstance(source, cls):
            return source
        if isinstance(source, Program):
            return cls(**msgspec.structs.asdict(source))
        if isinstance(source, dict):
            return files.convert(files.as_json_values(source), cls)
        with located("standard input" if source == "-" else source):
            document = files.parse_json(files.read_text(source))
            _refuse_other_files(document)
            return files.convert(document, cls)

    def to_json(self) -> bytes:
        return files.encode({"version": self.version} | msgspec.to_builtins(self, enc_hook=str))

    def save(self, path: files.FilePath) -> None:
        files.write_whole(path, self.to_json())

    def members(self, group: GroupName) -> Groups:
        """The groups that a mesh axis, a list of axes or a name in `groups` stands for."""
        names = (group,) if isinstance(group, str) else tuple(group)
        if names not in self._members:
            if len(names) == 1 and names[0] in self.groups:
                self._members[names] = Groups.of_lists(self.groups[names[0]])
            else:
                self._members[names] = self._mesh_groups(names)
        return self._members[names]

    def groups_of(self, op: Op) -> Groups:
        """The groups that `op` runs on. Ops that name the same groups get the same object."""
        if op.ranks is None:
            return self.members(op.group or ())
        ranks = tuple(op.ranks)
        if ranks not in self._members:
            self._members[ranks] = Groups.of_lists([ranks])
        return self._members[ranks]

    def stage_of_rank(self) -> Ints:
        """Each rank's position along the pipeline that `compute` names; 0 outside of one."""
        stages = np.zeros(self.world_size, np.int32)
        if self.compute is not None and self.compute.pipeline is not None:
            groups = self.members(self.compute.pipeline)
            stages[groups.members] = ramps(groups.sizes)
        return stages

    def pins(self) -> dict[int, Pin]:
        """The host and device of each pinned rank."""
        pins: dict[int, Pin] = {}
        for key, place in self.pin.items():
            with located(f"pin.{key}"):
                if not _is_number(key.strip()) or int(key) in pins:
                    raise InputError(f'each key must be a different rank, such as "0", not {key!r}')
                self._check_ranks([int(key)])
                pins[int(key)] = _parse_pin(place)
        return pins

    @cached_property
    def _members(self) -> dict[tuple[str, ...] | tuple[int, ...], Groups]:
        """The groups listed so far, by their names or, for a single group, its ranks."""
        return {}

    def _count_ranks(self) -> int:
        if not self.mesh and not self.world_size:
            raise InputError("the number of ranks is not given; add 'mesh' or 'world_size'")
        with located("mesh"):
            check_limit(len(self.mesh), MAX_AXES, "axes", "leave out those of size 1")
        ranks = math.prod(self.mesh.values()) if self.mesh else self.world_size
        if ranks > MAX_RANKS:
            raise InputError(f"the program has more ranks than the limit of {MAX_RANKS:,}")
        if self.world_size not in (0, ranks):
            raise InputError(
                f"world_size: {self.world_size} is not the mesh's "
                f"{' x '.join(map(str, self.mesh.values()))} = {ranks} ranks; remove world_size"
            )
        return ranks

    def _check_extent(self) -> None:
        """A line of the file can stand for a million ranks, so count them before listing any."""
        grouped = [op for op in self.ops if op.ranks is None]
        ops_on = Counter(op.label for op in grouped)
        ranks_in = dict.fromkeys(ops_on, self.world_size)
        for name in ranks_in.keys() & self.groups.keys():
            ranks_in[name] = sum(map(len, self.groups[name]))
        # Another shift or root pairs the same ranks differently, so they are listed again.
        listings = {(op.label, op.shift, op.root) for op in grouped}
        members = sum(ranks_in[name] for name, _shift, _root in listings)
        work = sum(ranks_in[name] * ops for name, ops in ops_on.items())
        with located("ops"):
            check_limit(members, MAX_MEMBERS, "members of groups", "leave out the lightest ops")
            check_limit(
                work, MAX_WORK, "ops times their ranks", "write like ops once, with 'count'"
            )

    def _mesh_groups(self, axes: tuple[str, ...]) -> Groups:
        """The sets of ranks that differ only along `axes`."""
        self._check_axes(axes)
        grid = np.arange(self.world_size, dtype=np.int32).reshape(*self.mesh.values())
        others = [index for index, axis in enumerate(self.mesh) if axis not in axes]
        chosen = [index for index, axis in enumerate(self.mesh) if axis in axes]
        size = math.prod(self.mesh[axis] for axis in axes)
        return Groups.of_rows(grid.transpose(others + chosen).reshape(-1, size))

    def _check_axes(self, axes: tuple[str, ...]) -> None:
        for axis in axes:
            if axis in self.mesh:
                continue
            if len(axes) > 1:  # only axes can be combined
                raise InputError(f"{axis!r} is not a mesh axis; {choose_from(axis, self.mesh)}")
            known = [*self.mesh, *self.groups]
            raise InputError(f"{axis!r} is not a mesh axis or group; {choose_from(axis, known)}")
        if not axes or len(set(axes)) < len(axes):
            raise InputError(f"the group {list(axes)} is wrong; list one or more axes, each once")

    def _check_ranks(self, ranks: Sequence[int]) -> None:
        if not ranks:
            raise InputError("the group is empty; list its ranks, or remove it")
        if min(ranks) < 0 or max(ranks) >= self.world_size:
            rank = min(ranks) if min(ranks) < 0 else max(ranks)
            raise InputError(f"rank {rank} is out of range; use ranks 0 to {self.world_size - 1}")
        if len(set(ranks)) < len(ranks):
            rank, _times = Counter(ranks).most_common(1)[0]
            raise InputError(f"rank {rank} is listed twice; keep one")

    def _check_named_groups(self) -> None:
        for name, groups in self.groups.items():
            if name in self.mesh:
                raise InputError(f"groups.{name}: that is also a mesh axis; rename one of them")
            if self._are_plainly_right(name):
                continue
            for index, ranks in enumerate(groups):
                try:  # `located` would take longer than the check, for each of a million groups
                    self._check_ranks(ranks)
                except InputError as error:
                    raise InputError(f"groups.{name}[{index}]: {error}") from None

    def _are_plainly_right(self, name: str) -> bool:
        """All of a name's groups at once, which is far quicker than finding one with a fault."""
        try:
            groups = self.members(name)
        except OverflowError:
            return False
        ranks = groups.members
        if not groups.sizes.all() or not len(ranks):
            return False
        if ranks.min() < 0 or ranks.max() >= self.world_size:
            return False
        return bool((groups.distinct(np.arange(self.world_size)) == groups.sizes).all())

    def _check_compute(self) -> None:
        windows = self.compute.windows if self.compute else {}
        for index, op in enumerate(self.ops):
            if op.behind is not None:
                with located(f"ops[{index}].behind"):
                    check_choice(op.behind, windows, "window in compute.windows")
        if self.compute is not None:
            with located("compute"):
                self.compute.check_stages(int(self.stage_of_rank().max()) + 1)

    def _check_keep_together(self) -> None:
        for name, level in self.keep_together.items():
            with located(f"keep_together.{name}"):
                self.members(name)  # refuses an unknown name
                if level not in ("host", "domain"):
                    raise InputError(f'{level!r} is not a level; write "host" or "domain"')

    def _check_op(self, op: Op) -> None:
        if op.ranks is not None:
            self._check_ranks(op.ranks)
        groups = self.groups_of(op)
        op.sizes(self.batch)  # refuses a shape that is too large, or that needs a batch
        if isinstance(op.bytes, tuple) and len(op.bytes) != len(groups):
            raise InputError(
                f"'bytes' lists {len(op.bytes)} sizes for {len(groups)} groups; "
                "give one for each group, or a single value"
            )
        if op.root is None:
            return
        if op.ranks is not None and op.root not in op.ranks:
            raise InputError(f"the root {op.root} is not in 'ranks'; name one of those ranks")
        smallest = int(groups.sizes.min(initial=self.world_size))
        if not 0 <= op.root_position < smallest:
            raise InputError(
                f"the root {op.root} is out of range; with 'group' it is a position in each "
                f"group, here 0 to {smallest - 1}"
            )


def _refuse_other_files(document: Any) -> None:
    if not isinstance(document, dict) or "ops" in document:
        return
    for other in _OTHER_FILES:
        if other.key in document:
            raise InputError(f"this is {other.what}, not a program; give it to {other.belongs_to}")


def _parse_pin(place: str) -> Pin:
    host, _, device = (part.strip() for part in place.rpartition(":"))
    if not host or not _is_number(device):
        raise InputError(f'{place!r} is not a device; write host:index, as in "n01:0"')
    return Pin(host, int(device))


def _is_number(text: str) -> bool:
    """Whether `text` is a whole number small enough for a rank or a device."""
    return text.isdecimal() and len(text) < 10
