"""One process's whole run: meet, take a device, and lead or follow the rounds."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import torch
import torch.distributed as dist
from torch.distributed import Store  # type: ignore[attr-defined]

from placer.core.errors import PlacerError
from placer.launch import cores, gpus
from placer.mapping import Seat
from placer.measure.inference.interface import Survey
from placer.measure.inference.survey import survey
from placer.measure.lane import CHANNELS_TO_FILL_A_NIC
from placer.measure.lineup import Lineup
from placer.measure.rounds import Rounds
from placer.measure.timer import RealTimer
from placer.processes import world
from placer.processes.pulse import Pulse

# NCCL connects far more slowly than gloo, and each round connects anew.
_BUDGET_SECONDS = {"cpu": 90, "gpu": 300}

# CUDA runs streams side by side only on this many queues. Megatron's users set it to 1.
_CUDA_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}


class Limits(NamedTuple):
    budget: float | None  # seconds for all rounds, if the user gave any
    timeout: float  # seconds for which the run may stand still


class Outcome(NamedTuple):
    survey: Survey
    lineup: Lineup
    seconds: float


class Session:
    """Rank 0 calls `lead`, and the others `follow`."""

    def __init__(self, process: int, count: int, store: Store, pulse: Pulse, limits: Limits):
        self._process = process
        self._store = store
        self._pulse = pulse
        self._limits = limits
        pulse.advance()
        world.join(store, process, count, limits.timeout)

    def lead(self, find_lineup: Callable[[], Lineup]) -> Outcome | PlacerError:
        """A refusal is returned once the others have been sent home, so it is said only once."""
        try:
            lineup = find_lineup()
        except PlacerError as refusal:
            self._wait_for_seats()
            world.leave()
            return refusal
        self._hand_out(lineup.seats)
        self._wait_for_seats()
        rounds = self._take_seat()
        budget = self._limits.budget or _BUDGET_SECONDS[lineup.site.device_type]
        timer = RealTimer(rounds, lineup.seats, budget)
        found = survey(lineup.site, timer)
        rounds.dismiss()
        world.leave()
        return Outcome(found, lineup, timer.seconds_used)

    def follow(self) -> None:
        if self._wait_for_seats():
            self._take_seat().follow()
        world.leave()

    def _hand_out(self, seats: list[Seat]) -> None:
        """Each process gets the seats of its host."""
        seats_on = defaultdict(list)
        for seat in seats:
            seats_on[seat.host].append(seat)
        for seat in seats:
            self._store.set(f"seats/{seat.rank}", msgspec.json.encode(seats_on[seat.host]).decode())

    def _wait_for_seats(self) -> bool:
        """Whether there are any."""
        self._pulse.advance()
        dist.barrier()
        return self._store.check([f"seats/{self._process}"])

    def _take_seat(self) -> Rounds:
        seats = msgspec.json.decode(self._store.get(f"seats/{self._process}"), type=list[Seat])
        index = [seat.rank for seat in seats].index(self._process)
        return Rounds(self._store, _take_device(seats, index), self._pulse, self._limits.timeout)


def _take_device(seats: list[Seat], index: int) -> torch.device:
    """The device of `seats[index]`, where `seats` are all of this host's."""
    seat = seats[index]
    if seat.device_type == "cpu":
        return torch.device("cpu")
    os.environ.update(gpus.mask_for(seats, os.environ) | _CUDA_QUEUES)
    os.environ.setdefault("NCCL_NCHANNELS_PER_NET_PEER", str(CHANNELS_TO_FILL_A_NIC))
    if seat.numa is not None:
        cores.bind_to_numa_node(seat.numa)
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
