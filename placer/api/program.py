"""`placer.Program`, and the program of a task graph."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from placer import program
from placer.cost.lowering import traffic_of

if TYPE_CHECKING:
    import networkx as nx

    from placer.core.files import FilePath
    from placer.tasks.graph.task import Task


class Program(program.Program, frozen=True, kw_only=True):
    """A job's traffic. Its fields are the keys of program.json."""

    @classmethod
    def from_model(cls, config: FilePath | dict[str, Any], **options: object) -> Self:
        """What `placer model CONFIG` writes. The options are its flags, with underscores.

        `config` may also be a dict, such as `model.config.to_dict()` of transformers.

        >>> Program.from_model("examples/llama-70b.json", tp=8, dp=4, sharding="fsdp").mesh
        {'dp': 4, 'tp': 8}
        """
        from placer.program.sources.model.architecture import Architecture
        from placer.program.sources.model.layout import Layout
        from placer.program.sources.model.step import model_program

        return cls.load(model_program(Architecture.load(config), Layout.from_options(options)))

    @classmethod
    def from_command(cls, command: str | Sequence[str], **options: object) -> Self:
        """What `placer model -- COMMAND` writes. The options are its flags, with underscores.

        >>> Program.from_command("python pretrain_gpt.py --tensor-model-parallel-size 8", dp=4).mesh
        {'dp': 4, 'tp': 8}
        """
        from placer.program.sources.command import read_command

        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        return cls.load(read_command(words, os.environ).program_with(options).program)

    def graph(self) -> nx.Graph[int]:
        """The process graph: a node for each rank, edges weighted by bytes per step, both ways."""
        import networkx as nx

        graph: nx.Graph[int] = nx.empty_graph(self.world_size)
        columns = (column.tolist() for column in traffic_of(self).edges)
        graph.add_weighted_edges_from(zip(*columns, strict=True))
        return graph

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        """A notebook shows program.json, which leaves out every default."""
        printer.text(self.to_json().decode().rstrip())


def program_of(targets: Task | Iterable[Task], *, trial: bool = False) -> Program:
    """A Program to `place`, from the `bytes` of the tasks whose values leave their rank.

    With `trial`, sizes that are not declared are measured by running those tasks here, on the CPU.

    >>> from placer import Task
    >>> program_of(Task(len, Task(bytes, 8, rank=0, bytes="2MB"), rank=1)).ops[0].bytes
    (2000000,)
    """
    from placer.tasks.traffic import traffic_between_ranks

    return Program.load(traffic_between_ranks(targets, trial))
