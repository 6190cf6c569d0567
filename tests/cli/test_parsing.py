"""A line that is read without typer means what typer would make of it."""

import random
from functools import wraps
from inspect import signature

import pytest
import typer
from typer.testing import CliRunner

from placer.cli.commands import function_of
from placer.cli.parsing.plain import keywords_for
from placer.cli.parsing.with_typer import for_typer

ARGUMENTS = ["a.json", "-", "b=c", "", "--", "--help", "-x"]
VALUES = [*ARGUMENTS, "3", "0", "-1", "2.5", "fast", "FAST", "bfs", "slurm", "program"]


def read_by_typer(command, words):
    calls = []
    app = typer.Typer(add_completion=False)
    app.command()(for_typer(wraps(command)(lambda **keywords: calls.append(keywords))))
    CliRunner().invoke(app, words)
    return calls


def random_line(command, rng):
    flags = [f"--{name.replace('_', '-')}" for name in signature(command).parameters]
    flags += ["-o", "--json", "--for", "--for"]
    pieces = [[rng.choice(ARGUMENTS)] for _ in range(rng.randrange(3))]
    for _ in range(rng.randrange(4)):
        flag, value = rng.choice(flags), rng.choice(VALUES)
        pieces.append(rng.choice([[flag], [flag, value], [flag, value], [f"{flag}={value}"]]))
    rng.shuffle(pieces)
    return [word for piece in pieces for word in piece]


@pytest.mark.parametrize(
    "name", ["map", "cluster", "measure", "explain", "plot", "trace", "run", "export", "schema"]
)
def test_random_lines(name):
    command, rng = function_of(name), random.Random(0)
    defaults = {key: each.default for key, each in signature(command).parameters.items()}
    lines = (random_line(command, rng) for _ in range(3000))
    plain = {tuple(words) for words in lines if keywords_for(command, words) is not None}
    assert plain
    for words in sorted(plain, key=lambda words: (-len(words), words))[:40]:
        [by_typer], plainly = read_by_typer(command, words), defaults | keywords_for(command, words)
        assert by_typer == plainly, words
        assert all(type(value) is type(plainly[key]) for key, value in by_typer.items()), words


@pytest.mark.parametrize(
    "line",
    ["", "p --help", "p --seed x", "p --seed", "p --clust x", "p --contiguous=1", "p -ofile"],
)
def test_other_lines_are_left_to_typer(line):
    assert keywords_for(function_of("map"), line.split()) is None
