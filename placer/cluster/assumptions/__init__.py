"""What placer filled in because no source said it.

An assumption is a kind and its facts. Code asks about its topics, and people read its sentence:

>>> assumption = Assumption(Kind.DEFAULT_PCIE, machine="box", rate="24GB/s")
>>> str(assumption)
'box: PCIe at 24GB/s'
>>> Assumption.parse('box: PCIe at 24GB/s').is_about(Topic.PCIE_RATE, machine="box")
True

In a cluster of several machines, a sentence about one of them opens with "Machine NAME: ", unless
its wording names it.
"""

from __future__ import annotations

import re
from functools import cache

from placer.cluster.assumptions.kinds import Kind, Topic
from placer.core.errors import shortened

__all__ = ["Assumption", "Kind", "Topic"]

# The topics that concern one machine, and so leave the others of a cluster in no doubt.
_MACHINE_TOPICS = frozenset(
    {
        Topic.GPU_MODEL,
        Topic.GPU_MEMORY,
        Topic.P2P,
        Topic.PCIE_RATE,
        Topic.PCIE_TREE,
        Topic.SOCKET_LINK,
        Topic.NVLINK,
        Topic.NVLINK_RATE,
        Topic.NCCL_SETTINGS,
        Topic.NICS,
        Topic.NIC_RATE,
    }
)
_FIELD = re.compile(r"\{(\w+)(?::\.(\d+))?\}")
_NAMES_A_MACHINE = re.compile(r"Machine (.+?): (.+)")


class Assumption:
    """One thing that was filled in. Two that say the same are equal."""

    def __init__(self, kind: Kind, **facts: object) -> None:
        self.kind = kind
        self.facts = {name: str(value) for name, value in facts.items()}

    @classmethod
    def parse(cls, sentence: str) -> Assumption:
        """The assumption that a file's sentence stands for. It gives that sentence back."""
        if opening := _NAMES_A_MACHINE.fullmatch(sentence):
            named = cls._parse_wording(opening[2]).of_machine(opening[1])
            if str(named) == sentence:
                return named
        return cls._parse_wording(sentence)

    @classmethod
    def _parse_wording(cls, sentence: str) -> Assumption:
        for kind in Kind:
            facts = _facts_in(sentence, kind.wording)
            if facts is not None and _filled(kind.wording, facts) == sentence:
                return cls(kind, **facts)
        raise AssertionError("Kind.OTHER fits every sentence")

    @property
    def machine(self) -> str | None:
        """The one machine that it leaves in doubt, if it names one."""
        return self.facts.get("machine") if self._concerns_a_machine() else None

    def of_machine(self, name: str) -> Assumption:
        """The same, said of that machine. One about hosts or the network stays as it is."""
        if not self._concerns_a_machine():
            return self
        return Assumption(self.kind, **self.facts | {"machine": name})

    def without_opening(self) -> Assumption:
        """The same without "Machine NAME: ", which a cluster of one machine does not need."""
        if not self._has_opening():
            return self
        facts = {name: value for name, value in self.facts.items() if name != "machine"}
        return Assumption(self.kind, **facts)

    def is_about(self, topic: Topic, machine: str | None = None) -> bool:
        """Whether it leaves `topic` in doubt. One that names no machine may concern any."""
        if topic not in self.kind.topics:
            return False
        return machine is None or self.machine in (None, machine)

    def _concerns_a_machine(self) -> bool:
        return not _MACHINE_TOPICS.isdisjoint(self.kind.topics)

    def _has_opening(self) -> bool:
        return self.machine is not None and "{machine}" not in self.kind.wording

    def __str__(self) -> str:
        sentence = _filled(self.kind.wording, self.facts)
        return f"Machine {self.machine}: {sentence}" if self._has_opening() else sentence

    def __repr__(self) -> str:
        return f"Assumption({self.kind.name}, {self.facts})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Assumption) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def _filled(wording: str, facts: dict[str, str]) -> str:
    """As `format_map`, but `{hosts:.80}` shows where it has cut a list short."""

    def fact(field: re.Match[str]) -> str:
        text = facts[field[1]]
        return shortened(text, int(field[2])) if field[2] else text

    return _FIELD.sub(fact, wording)


def _facts_in(sentence: str, wording: str) -> dict[str, str] | None:
    """What stands in `sentence` where `wording` has braces, or None if its ends differ."""
    texts, names = _texts_and_fact_names(wording)
    if not (sentence.startswith(texts[0]) and sentence.endswith(texts[-1])):
        return None
    rest = sentence.removeprefix(texts[0]).removesuffix(texts[-1])
    facts = {}
    for name, text_after in zip(names[:-1], texts[1:-1], strict=True):
        facts[name], _, rest = rest.partition(text_after)
    if names:
        facts[names[-1]] = rest
    return facts


@cache
def _texts_and_fact_names(wording: str) -> tuple[list[str], list[str]]:
    """The fixed texts of a wording, and the names of the facts between them."""
    pieces = _FIELD.split(wording)
    return pieces[0::3], pieces[1::3]
