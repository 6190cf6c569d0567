"""The rate of the slowest link between two devices, for a search that weighs pairs. Compiled."""

from functools import cache
from typing import Any

import cython

from placer.network.network import Network

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]


@cython.final
@cython.cclass
class PairRates:
    host: Ints
    domain: Ints
    wiring: Ints
    index: Ints
    port: Ints
    nic: Ints
    uplinks: IntTable
    seconds_per_byte: Reals
    on_one_host: Any

    def __init__(self, network: Network) -> None:
        """The switches of `network` are a tree."""
        devices, wirings = network.devices, network.wirings
        self.host, self.domain, self.wiring = devices.host, devices.domain, devices.wiring
        self.index, self.port, self.nic = devices.index, devices.port, devices.nic
        self.uplinks, self.seconds_per_byte = devices.uplinks, network.seconds_per_byte
        self.on_one_host = cache(lambda wiring, one, other: wirings[wiring].bandwidth(one, other))

    def between(self, one: cython.int, other: cython.int) -> Any:
        if self.host[one] == self.host[other]:
            return self.on_one_host(self.wiring[one], self.index[one], self.index[other])
        slowness: cython.double = 0  # in seconds per byte
        if self.domain[one] == self.domain[other]:
            for link in (self.port[one], self.port[other]):
                slowness = max(slowness, self.seconds_per_byte[link])
            return 1 / slowness
        for link in (self.nic[one], self.nic[other]):
            slowness = max(slowness, self.seconds_per_byte[link])
        crossed: cython.int = 0
        for depth in range(self.uplinks.shape[1]):
            up, down = self.uplinks[one, depth], self.uplinks[other, depth]
            for link in (up, down):
                if up != down and link >= 0:
                    slowness = max(slowness, self.seconds_per_byte[link])
                    crossed += 1
        # Between paths with the same bottleneck, the shorter leaves more for everyone else.
        return 1 / slowness / (1 + 1e-6 * crossed)
