"""The options and checks that `placer run` and `placer measure` have in common."""

import sys
from typing import Annotated

from placer.cli.parsing.declared import Option
from placer.core.errors import InputError, PlacerError, needing_torch

TIMEOUT_SECONDS = 120.0
Timeout = Annotated[
    float, Option(metavar="SECONDS", help="End a run that stands still for this long.")
]
ThisHost = Annotated[
    str | None, Option(metavar="NAME", help="Under a launcher: this host in the cluster.")
]


def check_seconds(option: str, seconds: float) -> None:
    if not 0 < seconds <= 1e6:
        raise InputError(f"{option}: {seconds:g} is out of range; give seconds above 0, up to 1e6")


def check_host(host: str | None, is_launched: bool) -> None:
    if host and not is_launched:
        raise InputError(f"--host: {host!r} applies only under a launcher; drop it, or use one")


def require_torch(command: str) -> None:
    with needing_torch(f"`placer {command}`"):
        import torch.distributed
    if sys.platform != "linux" or not torch.distributed.is_available():
        raise PlacerError(
            f"`placer {command}` needs Linux, and a torch built with torch.distributed"
        )
