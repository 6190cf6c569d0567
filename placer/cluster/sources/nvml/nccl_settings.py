"""The NCCL_* settings that change which links a job uses, read the way NCCL reads them.

A setting comes from the environment, else from the user's file, else from the system's.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from placer.cluster.hardware.p2p import P2p
from placer.cluster.sources.nvml.sysfs import read_or_empty

USER_FILE = "~/.nccl.conf"
SYSTEM_FILE = "/etc/nccl.conf"

# What is left of P2P over PCIe at each value of NCCL_P2P_LEVEL. At LOC, NVLink goes too.
_P2P_AT_LEVEL = {
    "LOC": P2p(works=False),
    "NVL": P2p(works=False, level="NVL"),  # which also rules out relays over NVLink
    "NVB": P2p(works=False),
    "C2C": P2p(works=False),
    "PIX": P2p(works=True, level="PIX"),
    "PXB": P2p(works=True, level="PXB"),
    "P2C": P2p(works=True, level="PXB"),
    "PXN": P2p(works=True, level="PXB"),
    "PHB": P2p(works=True, level="PHB"),
    "SYS": P2p(works=True, level="SYS"),
}
_LEVEL_OF_NUMBER = ("LOC", "PIX", "PXB", "PHB", "SYS")  # the older way to write one
_C_INTEGER = re.compile(r"\s*([+-]?)(?:0[xX]([\da-fA-F]{1,16})|0([0-7]{0,20})|([0-9]{1,20}))")


class P2pLimit(NamedTuple):
    """How far the settings let P2P go."""

    setting: str  # as the user wrote it
    over_pcie: P2p
    over_nvlink: bool


class NcclSettings:
    def __init__(self) -> None:
        user_file = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser(USER_FILE)  # noqa: PTH111 (Path.expanduser raises without a home)
        self._values = _settings_in(SYSTEM_FILE) | _settings_in(user_file) | dict(os.environ)

    def as_written(self, name: str) -> str:
        return f"{name}={self._values[name]}"

    def p2p_limit(self) -> P2pLimit | None:
        """None where they leave NCCL's default. NCCL ignores a level that it does not know."""
        if self._number("NCCL_P2P_DISABLE") == 1:
            return P2pLimit(
                self.as_written("NCCL_P2P_DISABLE"), P2p(works=False), over_nvlink=False
            )
        level = self._values.get("NCCL_P2P_LEVEL", "")
        if re.match(r"[0-9]", level):
            number = self._number("NCCL_P2P_LEVEL") or 0
            level = _LEVEL_OF_NUMBER[min(number, len(_LEVEL_OF_NUMBER) - 1)]
        if level not in _P2P_AT_LEVEL:
            return None
        return P2pLimit(self.as_written("NCCL_P2P_LEVEL"), _P2P_AT_LEVEL[level], level != "LOC")

    def disables_nvls(self) -> bool:
        return self._number("NCCL_NVLS_ENABLE") == 0

    def disables_rdma(self) -> bool:
        return bool(self._number("NCCL_IB_DISABLE"))

    def allows_port(self, adapter: str, port: int) -> bool:
        """By NCCL_IB_HCA, a list such as `mlx5_0:1,mlx5_2` of prefixes, each with an optional port.

        A leading ^ makes it a list of those to leave out, and then a leading = makes names exact.
        """
        value = self._values.get("NCCL_IB_HCA", "")
        leaves_out = value.startswith("^")
        value = value.removeprefix("^")
        is_exact = value.startswith("=")
        entries = [entry.partition(":") for entry in value.removeprefix("=").split(",")]
        matches = []
        for name, colon, number in entries:
            if name:
                is_adapter = adapter == name if is_exact else adapter.startswith(name)
                matches.append(is_adapter and (not colon or _c_integer(number) in (port, -1)))
        is_listed = any(matches) or not matches  # an empty list has them all
        return is_listed != leaves_out

    def _number(self, name: str) -> int | None:
        """None for a setting that is missing or empty."""
        value = self._values.get(name)
        return _c_integer(value) if value else None


def _settings_in(file: str) -> dict[str, str]:
    """The NAME=VALUE lines of a file. The first of a name holds."""
    settings: dict[str, str] = {}
    for line in read_or_empty(Path(file)).split("\n"):
        name, equals, value = line.partition("=")
        if equals:
            settings.setdefault(name, value)
    return settings


def _c_integer(text: str) -> int:
    """The number that C's strtol finds at the start of `text`. So "true" is 0."""
    match = _C_INTEGER.match(text)
    if not match:
        return 0
    sign, hexadecimal, octal, decimal = match.groups()
    if hexadecimal:
        return int(sign + hexadecimal, 16)
    return int(sign + decimal) if decimal else int(f"{sign}0{octal}", 8)
