"""The built-in machines: one file of nominal facts each, in topologies/."""

from functools import cache

from placer.cluster.hardware import catalogue, cpus
from placer.cluster.hardware.catalogue import GpuModel
from placer.cluster.hardware.datasheet import Datasheet, GpuFacts
from placer.cluster.hardware.pcie import Distance, Nearness
from placer.cluster.parts import Machine, Part
from placer.core.errors import InputError, choose_from
from placer.core.units import Bandwidth, Size


class _Links(Part, frozen=True):
    gpus: tuple[int, int]
    count: int


class _Port(Part, frozen=True):
    name: str
    beside: int  # the nearest GPU
    distance: str  # from that GPU, by nvidia-smi's name
    speed: Bandwidth


class _MachineFile(Part, frozen=True):
    """The keys of a built-in machine's file. `numa` has each GPU's NUMA node."""

    model: str
    memory: Size
    cpu: str  # its name in _cpus.toml
    numa: tuple[int, ...]
    nvswitch: bool = False
    nvlinks: tuple[_Links, ...] = ()
    pcie_switches: tuple[tuple[int, ...], ...] = ()
    nics: tuple[_Port, ...] = ()


def names() -> list[str]:
    """The built-in machines. Files that start with an underscore are the tables they share."""
    entries = (entry.name for entry in catalogue.FOLDER.iterdir())
    return sorted(
        entry.removesuffix(".toml")
        for entry in entries
        if entry.endswith(".toml") and not entry.startswith("_")
    )


def names_with(gpus: int, model: GpuModel | None) -> list[str]:
    """The built-in machines that have so many GPUs of that model."""
    return [
        name
        for name in names()
        if machine(name).gpus == gpus and catalogue.model_of(machine(name).model or "") == model
    ]


@cache
def machine(name: str) -> Machine:
    """The built-in machine of that name."""
    if name not in names():
        raise InputError(f"{name!r} is not a built-in machine; {choose_from(name, names())}")
    sheet = catalogue.load(name, _MachineFile)
    model = catalogue.model_named(sheet.model)
    switch_links = model.links if sheet.nvswitch else 0
    near = [Nearness(Distance.PIX, gpus) for gpus in sheet.pcie_switches]
    near += [Nearness(Distance[port.distance], (port.beside, port.name)) for port in sheet.nics]
    return Datasheet(
        gpus=[
            GpuFacts(model, sheet.model, sheet.memory, numa, switch_links) for numa in sheet.numa
        ],
        nvlinks={links.gpus: links.count for links in sheet.nvlinks},
        nics={port.name: port.speed for port in sheet.nics},
        near=near,
        p2p=model.p2p,
        cpu=cpus.named(sheet.cpu),
    ).machine()
