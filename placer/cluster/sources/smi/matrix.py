"""Finding and parsing the table that `nvidia-smi topo -m` prints, in whatever text holds it.

The table is read as a run of words: a row is a device's name, a cell for each device, and then the
GPU's affinities.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, takewhile
from typing import NamedTuple

from placer.cluster.sources.paste.words import (
    Word,
    paste_again,
    row_start,
    without_colours,
    words_in,
)
from placer.core.errors import InputError

# Copying from a terminal drops a tab at the window's edge, as in "NIC8NIC9" and "NODEPXB".
_GLUED = re.compile(
    r"(?:PIX|PXB|PHB|NODE|SYS|NV\d+|NIC\d+|GPU\d+|Affinity)"
    r"(?=PIX|PXB|PHB|NODE|SYS|NV\d|NIC\d|[CG]PU|NUMA)"
    r"|(?:PIX|PXB|PHB|NODE|SYS)(?=\d)"
)
# A first row, or a header.
_SIGNS = re.compile(r"\bGPU\d+\W+X\b|\bGPU0\b[^\n]{0,2000}CPU\s+Affinity")
_GPU = re.compile(r"GPU\d+")
_CELL = re.compile(r"X|NV[1-9]\d?|PIX|PXB|PHB|NODE|SYS|SOC")
P2P_CELL = re.compile(r"OK|CNS|GNS|TNS|NS|DR|U")
_AFFINITY = re.compile(r"\d{1,5}(?:[,-]\d{1,5})*|N/A")
_TITLES = ("CPU", "NUMA", "Affinity", "GPU", "ID")
# How far wrapping, or a log's own lines, may put a header from the first row.
_MOST_LINES_OF_HEADER = 6
_COMMAND = "nvidia-smi topo -m"
_AGAIN = paste_again(_COMMAND)


class Matrix(NamedTuple):
    """The GPUs in order, then the NICs. An affinity is as printed, or "" where there is none."""

    gpus: int
    nics: tuple[str, ...]
    cells: tuple[tuple[str, ...], ...]
    cpu_affinity: tuple[str, ...]
    numa_affinity: tuple[str, ...]


class Start(NamedTuple):
    """Where a table's header and its first row begin, as positions among the words."""

    header: int
    first_row: int


class _Row(NamedTuple):
    label: str
    line: int
    cells: tuple[str, ...]
    affinities: list[str]


def is_in(text: str) -> bool:
    """Whether `text` holds a matrix, or enough of one to say what is wrong with it."""
    return "GPU" in text and bool(_SIGNS.search(without_colours(text)))


def words_of(text: str) -> list[Word]:
    return words_in(_GLUED.sub(r"\g<0> ", without_colours(text)))


def parse(text: str, words: Sequence[Word]) -> Matrix:
    """The one matrix in `text`, which may stand there several times. `words` are `words_of` it."""
    nic_names = dict(re.findall(r"\b(NIC\d+):\s+(\w[\w.-]*)", without_colours(text)))
    lines: dict[Matrix, int] = {}  # where each different matrix first stands
    for start in starts(words, of_p2p=False):
        table = _table(words, start, nic_names)
        lines.setdefault(table, words[start.header].line)
    if not lines:
        raise InputError(f"there is no row of a GPU topology matrix in it; {_AGAIN}")
    if len(lines) > 1:
        first, second, *_ = lines.values()
        raise InputError(
            f"lines {first} and {second} start two different matrices; keep one in each file"
        )
    return next(iter(lines))


def starts(words: Sequence[Word], of_p2p: bool) -> Iterator[Start]:
    """The start of each matrix, or of each table of `topo -p2p`, which has other cells.

    Only a first row has its X right after its label. The header begins where that label last stood.
    """
    last_seen: dict[str, int] = {}
    for position, word in enumerate(words):
        if not _GPU.fullmatch(word.text):
            continue
        next_two = [later.text for later in words[position + 1 : position + 3]]
        header = last_seen.get(word.text)
        if next_two[:1] == ["X"] and _is_of_p2p(next_two[-1], header == position - 1) == of_p2p:
            if header is None or word.line - words[header].line > _MOST_LINES_OF_HEADER:
                raise InputError(f"line {word.line}: the matrix has no header line; {_AGAIN}")
            yield Start(header, position)
        last_seen[word.text] = position


def _is_of_p2p(word_after_x: str, has_one_column: bool) -> bool:
    """A single GPU's P2P table has no cell but its X."""
    return bool(P2P_CELL.fullmatch(word_after_x)) or (has_one_column and word_after_x == "Legend")


def _table(words: Sequence[Word], start: Start, nic_names: dict[str, str]) -> Matrix:
    header = words[start.header : start.first_row]
    labels = _labels(header)
    titles = " ".join(word.text for word in header[len(labels) :])
    columns = [title for title in ("CPU Affinity", "NUMA Affinity", "NUMA ID") if title in titles]
    gpus = sum(1 for label in labels if _GPU.fullmatch(label))
    if labels[:gpus] != [f"GPU{index}" for index in range(gpus)] or len(set(labels)) < len(labels):
        raise InputError(
            f"line {header[0].line}: the columns are {' '.join(labels)}, but GPUs count up from "
            f"GPU0 and no device stands twice; {_AGAIN}"
        )
    rows = _rows(words, start.first_row, labels, len(columns))
    _check_not_cut_short(rows, words[-1].line)
    _check_symmetric(rows)
    affinities = [_by_column(row.affinities, columns) for row in rows[:gpus]]
    return Matrix(
        gpus=gpus,
        nics=tuple(nic_names.get(label, label) for label in labels[gpus:]),
        cells=tuple(row.cells for row in rows),
        cpu_affinity=tuple(row.get("CPU Affinity", "") for row in affinities),
        numa_affinity=tuple(row.get("NUMA Affinity", "") for row in affinities),
    )


def _rows(
    words: Sequence[Word], first_row: int, labels: Sequence[str], affinity_columns: int
) -> list[_Row]:
    rows = []
    position = first_row
    for index, label in enumerate(labels):
        position = row_start(words, position, label, _COMMAND)
        line = words[position].line
        cells = _cells(words, position, index, labels)
        position += 1 + len(cells)
        affinities = _affinities(words[position : position + affinity_columns], line)
        rows.append(_Row(label, line, cells, affinities))
    return rows


def _check_not_cut_short(rows: Sequence[_Row], last_line_of_text: int) -> None:
    """A text that ends in the last row must have as many affinities there as in the others."""
    *others, last = rows
    fewest = min((len(row.affinities) for row in others), default=0)
    if last.line == last_line_of_text and len(last.affinities) < fewest:
        raise InputError(f"line {last.line}: the row of {last.label} is cut short; {_AGAIN}")


def _check_symmetric(rows: Sequence[_Row]) -> None:
    for first, second in combinations(range(len(rows)), 2):
        one, other = rows[first], rows[second]
        if one.cells[second] != other.cells[first]:
            raise InputError(
                f"line {one.line} joins {one.label} to {other.label} by {one.cells[second]}, but "
                f"line {other.line} by {other.cells[first]}; {_AGAIN}"
            )


def _labels(header: Sequence[Word]) -> list[str]:
    """The devices in a header. They end at its first title or, lacking titles, with its line."""
    devices = list(takewhile(lambda word: word.text not in _TITLES, header))
    titled = len(devices) < len(header)
    return [word.text for word in devices if titled or word.line == header[0].line]


def _cells(words: Sequence[Word], at: int, index: int, labels: Sequence[str]) -> tuple[str, ...]:
    """The cells of row number `index`, whose label is the word at position `at`."""
    following = [word.text for word in words[at + 1 : at + len(labels) + 2]]
    cells = tuple(takewhile(_CELL.fullmatch, following))
    place = f"line {words[at].line}: the row of {labels[index]}"
    if len(cells) > len(labels):
        raise InputError(f"{place} has more cells than the header's {len(labels)}; {_AGAIN}")
    if len(cells) < len(labels):
        found = repr(following[len(cells)]) if len(following) > len(cells) else "nothing"
        raise InputError(
            f"{place} has {len(cells)} of its {len(labels)} cells, and then {found} where a link "
            f"such as NV4, PIX or SYS belongs; {_AGAIN}"
        )
    if [column for column, cell in enumerate(cells) if cell == "X"] != [index]:
        raise InputError(f"{place} should have one X, in its own column; {_AGAIN}")
    return tuple("SYS" if cell == "SOC" else cell for cell in cells)  # SOC is its old name


def _affinities(words: Sequence[Word], line: int) -> list[str]:
    """The affinities that end a row, which may have wrapped onto the next line."""
    values = takewhile(lambda word: _AFFINITY.fullmatch(word.text) and word.line <= line + 1, words)
    return [value.text.replace("N/A", "") for value in values]


def _by_column(values: list[str], columns: Sequence[str]) -> dict[str, str]:
    # A GPU none of whose cores the process may use has an empty first column.
    if len(values) == len(columns) - 1 and values and values[0].isdigit():
        values = ["", *values]
    return dict(zip(columns, values, strict=False))
