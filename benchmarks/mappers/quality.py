"""How long each peer's placement takes against placer's."""

import hashlib
import io
import subprocess
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import placer
from benchmarks.mappers import peers
from benchmarks.mappers.cases import Case
from benchmarks.measure import BUILD, Table, at_least
from placer.core.arrays import Ints
from placer.core.files import write_whole

TIE = 1.005
BEST_PEER_TARGET = 0.98


def report(names: Sequence[str], seed: int) -> None:
    table = Table(
        "Quality: each peer's modelled time / placer's",
        {"case": 14, "placer, s": 0}
        | dict.fromkeys(peers.PEERS, 7)
        | {"best peer": 10, "peer target": 14},
    )
    rows, outcomes = [], Counter[str]()
    for name in names:
        case = Case.made(name, seed)
        placement = placer.place(case.program, case.cluster)
        seconds = case.seconds(placement.device_of)
        ratios = [case.seconds(_peer_placement(case, peer)) / seconds for peer in peers.PEERS]
        best = min(ratios)
        outcome = "win" if best > TIE else "LOSS" if best < 1 / TIE else "tie"
        outcomes[outcome] += 1
        rows.append([*ratios, best])
        against_peers = f"{outcome} {best:.3f}", at_least(best, BEST_PEER_TARGET)
        table.row(name, f"{seconds:.4g}", *ratios, *against_peers)
    means = [geometric_mean(column) for column in zip(*rows, strict=True)]
    table.row("geometric mean", "", *means, at_least(means[-1], 1))
    print(
        f"\nAgainst each case's best peer: wins {outcomes['win']}, "
        f"ties {outcomes['tie']} (within {TIE - 1:.1%}), losses {outcomes['LOSS']}."
    )


def _peer_placement(case: Case, peer: str) -> Ints:
    """Placements are kept, not their times, so that the current cost model scores them."""
    key = hashlib.sha256(_peer_code() + case.program.to_json() + case.cluster.to_json())
    path = BUILD / "peers" / f"{case.name}.{peer}.{key.hexdigest()[:16]}.npy"
    if not path.exists():
        np.save(content := io.BytesIO(), peers.PEERS[peer](case))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content.getvalue())
    return np.load(path)


@cache
def _peer_code() -> bytes:
    """The drivers' source and the libraries' versions: a change in either outdates the cache."""
    sources = [path.read_bytes() for path in sorted(Path(peers.__file__).parent.glob("*.py"))]
    scotch = subprocess.check_output(["scotch_gmap", "-V"], stderr=subprocess.STDOUT)
    return b"".join([*sources, scotch, *(version(n).encode() for n in ("pymetis", "mtkahypar"))])
