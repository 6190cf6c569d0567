"""Slurm's topology.yaml, which holds several named topologies."""

import re
from typing import Any

import yaml
from msgspec import Struct

from placer.cluster.parts import Part
from placer.cluster.sources.slurm.switch_tree import SwitchTree
from placer.cluster.sources.source import ReadOptions, Source
from placer.core.errors import InputError, check_limit, choose_from, located
from placer.core.files import convert, yaml_refusal

MOST_CHARACTERS = 2 << 20  # PyYAML reads a megabyte in ten seconds


class _Switch(Part, frozen=True):
    switch: str
    children: str = ""
    nodes: str = ""


class _Tree(Part, frozen=True):
    switches: tuple[_Switch, ...] = ()


class _Block(Part, frozen=True):
    block: str
    nodes: str = ""


class _Blocks(Part, frozen=True):
    blocks: tuple[_Block, ...] = ()
    block_sizes: tuple[int, ...] = ()


class _Topology(Struct):
    """Other keys pass, since a topology that is not chosen may be of any kind."""

    topology: str
    cluster_default: bool = False
    tree: _Tree = _Tree()
    block: _Blocks = _Blocks()


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and dicts, so a node named 010 or `no` keeps its name."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise InputError(
                f"line {self.line + 1}: an alias can stand for text of any size, so placer reads "
                "none; write its value out"
            )
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise InputError(
                f"line {node.start_mark.line + 1}: a key stands twice in this entry; begin each "
                "entry with a dash"
            )
        return mapping


def recognises(text: str) -> bool:
    return bool(re.search(r"""(?m)^[-\[{ \t]*+["']?topology["']? *:""", text))


def read(text: str, options: ReadOptions) -> Source:
    """The topology that --topology names, or else the cluster's default."""
    chosen = _choose(convert(_parse(text), list[_Topology]), options.topology)
    tree = SwitchTree()
    with located(f"topology {chosen.topology!r}"):
        if bool(chosen.tree.switches) == bool(chosen.block.blocks):
            raise InputError(
                "it needs either switches or blocks (a flat one lists no hosts); choose another "
                "with --topology, or give just --machine and --hosts"
            )
        for switch in chosen.tree.switches:
            with located(f"switch {switch.switch!r}"):
                tree.add_switch(switch.switch, switch.nodes, switch.children)
        for block in chosen.block.blocks:
            with located(f"block {block.block!r}"):
                tree.add_block(block.block, block.nodes)
        tree.add_block_sizes(chosen.block.block_sizes)
        return Source(tree.cluster(), is_site=True)


def _parse(text: str) -> Any:
    fix = "give the output of `scontrol show topology` instead"
    check_limit(len(text), MOST_CHARACTERS, "characters of YAML", fix)
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise yaml_refusal(error) from None
    except RecursionError:
        raise InputError("the YAML is nested too deeply; check that it is the right file") from None


def _choose(topologies: list[_Topology], name: str | None) -> _Topology:
    names = [topology.topology for topology in topologies]
    if name is not None:
        if name not in names:
            raise InputError(f"--topology: none is named {name!r}; {choose_from(name, names)}")
        return topologies[names.index(name)]
    for topology in topologies:
        if topology.cluster_default or len(topologies) == 1:
            return topology
    raise InputError(
        f"none of {', '.join(names):.200} has `cluster_default: true`; choose one with --topology"
    )
