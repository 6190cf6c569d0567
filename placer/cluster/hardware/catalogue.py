"""The data in topologies/ that every machine source shares: GPU models and link rates."""

import tomllib
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from placer.cluster.hardware import gpu_names
from placer.cluster.parts import ARCHITECTURES, Part
from placer.core.errors import InputError, choose_from
from placer.core.files import convert
from placer.core.units import Bandwidth, Duration, Size

T = TypeVar("T")
# importlib.resources would find it too, but takes 4 ms to import.
FOLDER = Path(import_module("placer.topologies").__path__[0])
UNKNOWN_PORT_RATE = 10e9 / 8  # bytes per second of a port that gives no speed, as in NCCL


class GpuModel(Part, frozen=True):
    """The nominal facts of cards that are linked alike, which topologies/_gpus.toml explains."""

    pcie: int
    lanes: int = 16
    architecture: str | None = None
    links: int = 0
    link_speed: Bandwidth | None = None
    bridged: bool = False
    nvls: bool = False
    multi_node_nvlink: bool = False
    p2p: bool = True
    cores_per_gpu: int | None = None
    pair_links: int = 0
    package_links: int = 0
    cards: dict[str, int | tuple[int, ...]] = {}  # noqa: RUF012 (msgspec copies it)

    @property
    def is_listed(self) -> bool:
        """False for what stands in for a card that the catalogue lacks."""
        return bool(self.cards)

    @property
    def first_card(self) -> str:
        return next(iter(self.cards))

    @property
    def pcie_rate(self) -> float:
        return pcie_rate(self.pcie, self.lanes)


class _Card(NamedTuple):
    name: str
    words: frozenset[str]
    model: GpuModel

    @property
    def memory(self) -> Size | None:
        """None for a card that is sold in several sizes."""
        gibibytes = self.model.cards[self.name]
        return Size(gibibytes << 30) if isinstance(gibibytes, int) else None


class GpuModels(Part, frozen=True):
    unknown: GpuModel
    models: tuple[GpuModel, ...]


class PcieGeneration(Part, frozen=True):
    x16: Bandwidth
    nic: Bandwidth


class InfinibandLane(Part, frozen=True):
    signalling: float  # Gb/s, as iblinkinfo prints it
    data: Bandwidth
    routing: str


class LinkRates(Part, frozen=True):
    """The tables of topologies/_links.toml."""

    efficiency: dict[str, float]
    latency: dict[str, Duration]
    pcie: dict[int, PcieGeneration]
    infiniband: dict[str, InfinibandLane]


def load(name: str, kind: type[T]) -> T:
    """One of the files in topologies/."""
    return convert(tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8")), kind)


@cache
def gpu_models() -> GpuModels:
    return load("_gpus", GpuModels)


@cache
def link_rates() -> LinkRates:
    return load("_links", LinkRates)


def pcie_rate(generation: int, lanes: int = 16) -> float:
    """The nominal rate of a PCIe link. A generation newer than any listed counts as the newest."""
    generations = link_rates().pcie
    return generations[min(generation, max(generations))].x16 * lanes / 16


def model_named(card: str) -> GpuModel:
    """The model of a card, by its name just as the catalogue writes it."""
    return next(model for model in gpu_models().models if card in model.cards)


def names_in(text: str) -> dict[str, GpuModel]:
    """The cards that `text` mentions, by their fullest name: "A100 PCIe" hides "A100"."""
    return {card.name: card.model for card in _cards_in(text)}


def model_of(name: str) -> GpuModel | None:
    """The model behind a name as the driver gives it, such as "NVIDIA A100-SXM4-80GB"."""
    return next((card.model for card in _cards_in(name)), None)


def stand_in_for(name: str) -> GpuModel:
    """The model to assume for a card that is not listed. No recent GeForce card has P2P."""
    return replace(gpu_models().unknown, p2p="GEFORCE" not in gpu_names.words_of(name))


def readings_of(name: str) -> dict[str, GpuModel]:
    """What a person may mean by `name`, likeliest first: "A100" may also be an "A100 PCIe".

    A name that is not listed is taken for a slip, unless it gives a maker or a memory size.
    """
    cards = [*_cards_in(name), *_cards_with_fuller_names(name)]
    if cards:
        return {card.name: card.model for card in cards}
    if gpu_names.stated_memory(name) or name.upper().startswith(("NVIDIA ", "AMD ")):
        return {name: stand_in_for(name)}
    known = [card for model in gpu_models().models for card in model.cards]
    raise InputError(
        f"--gpu-model {name!r} is not a GPU that placer knows (for another, add its memory, as "
        f"in {name + ' 24GB'!r}); {choose_from(name.upper(), known)}"
    )


def oldest_architecture(models: Iterable[GpuModel]) -> str | None:
    """The architecture of a machine with these GPUs. NCCL tunes a mix for its oldest."""
    known = [model.architecture for model in models if model.architecture]
    return min(known, key=ARCHITECTURES.index, default=None)


def memory_of(name: str | None) -> Size | None:
    """The memory that a GPU's name states, as "A100 80GB" does, or else that card's only size."""
    if name is None:
        return None
    cards = _cards_in(name)[:1] or _cards_with_fuller_names(name)
    stated = gpu_names.stated_memory(name)
    # The catalogue lists a card with a size in its name where that is not the GPU's own.
    if stated and not any(gpu_names.stated_memory(card.name) for card in cards):
        return stated
    sizes = {card.memory for card in cards if len(card.words) == len(cards[0].words)}
    return sizes.pop() if len(sizes) == 1 else None


def _cards_in(text: str) -> list[_Card]:
    by_number = _cards_by_number()
    found: dict[str, _Card] = {}
    for words in dict.fromkeys(gpu_names.mentions(text, by_number)):
        variants = words & gpu_names.VARIANTS
        candidates = [card for word in sorted(words) for card in by_number.get(word, ())]
        fitting = [card for card in candidates if variants <= card.words <= words]
        if fitting:
            fullest = max(fitting, key=lambda card: len(card.words))
            found[fullest.name] = fullest
    cards = found.values()
    return [card for card in cards if not any(card.words < other.words for other in cards)]


def _cards_with_fuller_names(name: str) -> list[_Card]:
    """The cards whose names hold all the words of `name` and more, the shortest first."""
    words = {word for word in gpu_names.words_of(name) if not gpu_names.stated_memory(word)}
    candidates = [card for word in sorted(words) for card in _cards_by_number().get(word, ())]
    fuller = [card for card in candidates if words < card.words]
    return sorted(fuller, key=lambda card: len(card.words))


@cache
def _cards_by_number() -> dict[str, list[_Card]]:
    cards: dict[str, list[_Card]] = {}
    for model in gpu_models().models:
        for name in model.cards:
            words = gpu_names.words_of(name)
            card = _Card(name, frozenset(words), model)
            cards.setdefault(gpu_names.number_among(words), []).append(card)
    return cards
