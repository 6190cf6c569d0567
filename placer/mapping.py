"""mapping.json: each rank's host and device. Reading one imports nothing heavy."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr

from placer.core import files
from placer.core.errors import InputError, located

Index = Annotated[int, Meta(ge=0, le=1 << 21)]
Seconds = Annotated[float, Meta(ge=0, le=1e300)]

_MOST_RANKS_NAMED = 8  # in a message


class _Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Seat(_Record, frozen=True, gc=False):
    """Where one rank runs. `device` is the index that nvidia-smi shows."""

    rank: Index
    host: str
    device: Index
    local_rank: Index | None = None
    device_type: str | None = None
    uuid: str | None = None
    numa: Index | None = None


class Cost(_Record, frozen=True):
    """Predicted seconds of communication per step.

    The non-blocking times are given where some uplinks were assumed, and take those as unlimited.
    The totals are of the whole step, and are given where the program has its compute and the GPUs'
    speed is known. The other times then count what a placement adds to the compute: the
    communication that it does not hide, and any wait for a slower GPU than the job needs.
    """

    seconds: Seconds
    default_seconds: Seconds
    lower_bound_seconds: Seconds
    non_blocking_seconds: Seconds | None = None
    non_blocking_default_seconds: Seconds | None = None
    total_seconds: Seconds | None = None
    default_total_seconds: Seconds | None = None
    lower_bound_total_seconds: Seconds | None = None
    first_token_seconds: Seconds | None = None  # in serving


class Replan(_Record, frozen=True):
    """How a mapping differs from the one that it was asked to keep."""

    moved_ranks: tuple[int, ...]
    fresh_seconds: Seconds


class RemainderClash(_Record, frozen=True):
    """A host on which `rank % device_count`, by which many scripts pick a GPU, is not the plan."""

    host: str
    seats: list[Seat]

    def __str__(self) -> str:
        return (
            f"{self.host} holds ranks {rank_list(self.seats)}, so a script that picks its GPU by "
            "rank % device_count would put two ranks on one, or on the wrong one"
        )


class Mapping(_Record, frozen=True, kw_only=True, dict=True):
    """A placement as it is saved. Its fields are the keys of mapping.json."""

    version: int = files.FORMAT_VERSION
    world_size: Index = 0  # if left out, as many as `ranks` lists
    cost: Cost | None = None
    replan: Replan | None = None
    assumed: tuple[str, ...] = ()
    addresses: dict[str, str] = {}
    partition: str | None = None
    ranks: list[Seat]

    def __post_init__(self) -> None:
        force_setattr(self, "world_size", self.world_size or len(self.ranks))

    @classmethod
    def load(cls, source: MappingSource) -> Mapping:
        """A checked mapping, with `ranks` in rank order, from a file or a dict with its keys."""
        if isinstance(source, Mapping):
            return source
        if isinstance(source, dict):
            return cls.parse(msgspec.json.encode(files.as_json_values(source)).decode())
        with located("standard input" if source == "-" else source):
            return cls.parse(files.read_text(source))

    @classmethod
    def parse(cls, text: str) -> Mapping:
        mapping = files.decode_generated(text, cls)
        mapping.ranks.sort(key=lambda seat: seat.rank)
        mapping._normalize_device_types()
        mapping._check_each_rank_is_listed_once()
        mapping._check_no_device_is_shared()
        mapping._check_host_names()
        return mapping

    def to_json(self) -> bytes:
        fields = msgspec.structs.asdict(self)
        return files.encode({key: value for key, value in fields.items() if value})

    @cached_property
    def seats_by_host(self) -> dict[str, list[Seat]]:
        """Hosts in the order of their first ranks, each with its seats in local-rank order."""
        hosts: dict[str, list[Seat]] = defaultdict(list)
        for seat in self.ranks:
            hosts[seat.host].append(seat)
        return {host: _in_local_rank_order(host, seats) for host, seats in hosts.items()}

    @property
    def is_on_localhost(self) -> bool:
        """Whether the only host is "localhost", which stands for whichever host runs the job."""
        return list(self.seats_by_host) == [files.LOCALHOST]

    def address_of(self, host: str) -> str:
        return self.addresses.get(host, host)

    @property
    def master_address(self) -> str:
        """Where the other ranks reach rank 0."""
        return self.address_of(self.ranks[0].host)

    def shared_remainder(self) -> RemainderClash | None:
        """The first host where a script that goes by `rank % device_count` would miss its GPU."""
        for host, seats in self.seats_by_host.items():
            if seats[0].device_type == "cpu":
                continue
            for local_rank, seat in enumerate(seats):
                if seat.rank % len(seats) != local_rank:
                    return RemainderClash(host, seats)
        return None

    def _normalize_device_types(self) -> None:
        """Turn other spellings of a device type, such as "cuda", into "gpu" or "cpu"."""
        for seat in self.ranks:
            if seat.device_type is not None and seat.device_type not in ("gpu", "cpu"):
                with located(f"rank {seat.rank}"):
                    force_setattr(seat, "device_type", files.device_type_named(seat.device_type))

    def _check_each_rank_is_listed_once(self) -> None:
        if not self.ranks or len(self.ranks) != self.world_size:
            raise InputError(
                f"ranks: {len(self.ranks)} are listed, and world_size is {self.world_size}; "
                "list each rank once"
            )
        for rank, seat in enumerate(self.ranks):
            if seat.rank != rank:
                fault = f"{rank} is missing" if seat.rank > rank else f"{seat.rank} is listed twice"
                raise InputError(f"ranks: rank {fault}; list 0 to {self.world_size - 1}, each once")

    def _check_no_device_is_shared(self) -> None:
        ranks_on_device = Counter((seat.host, seat.device) for seat in self.ranks)
        if len(ranks_on_device) < self.world_size:
            host, device = max(ranks_on_device, key=lambda place: ranks_on_device[place])
            raise InputError(f"ranks: two are on {host}:{device}; give each rank its own device")

    def _check_host_names(self) -> None:
        for host in self.seats_by_host:
            _check_is_one_name("ranks", host)
        for address in self.addresses.values():
            _check_is_one_name("addresses", address)


MappingSource = Mapping | files.FilePath | dict[str, Any]


def local_ranks(ranks: Sequence[int]) -> Sequence[int]:
    """For one host's ranks: `rank % n`, as much code assumes, unless two would be the same."""
    remainders = [rank % len(ranks) for rank in ranks]
    return remainders if len(set(remainders)) == len(ranks) else range(len(ranks))


def rank_list(seats: list[Seat]) -> str:
    """The ranks of the first few seats, for a message."""
    listed = ",".join(str(seat.rank) for seat in seats[:_MOST_RANKS_NAMED])
    return f"{listed},..." if len(seats) > _MOST_RANKS_NAMED else listed


def _in_local_rank_order(host: str, seats: list[Seat]) -> list[Seat]:
    """One host's seats, by the local ranks that they state, or else by the usual ones."""
    numbers = [seat.local_rank for seat in seats]
    if numbers == list(range(len(seats))):
        return seats
    if numbers.count(None) == len(seats):
        numbers = list(local_ranks([seat.rank for seat in seats]))
    if set(numbers) != set(range(len(seats))):
        raise InputError(
            f"ranks: the local_rank values on {host} are {numbers}; use 0 to {len(seats) - 1}"
        )
    seat_of_local_rank = dict(zip(numbers, seats, strict=True))
    return [seat_of_local_rank[local_rank] for local_rank in range(len(seats))]


def _check_is_one_name(key: str, name: str) -> None:
    # In a launcher's files and options, spaces and commas separate hosts.
    if name.split() != [name] or "," in name:
        raise InputError(f"{key}: {name!r} is not one host's name; remove its spaces and commas")
