"""GPU models by their names."""

import re

import pytest

from placer.cluster.hardware import builtin, catalogue


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("NVIDIA A100-SXM4-80GB", "A100"),
        ("NVIDIA A100-PCIE-40GB", "A100 PCIe"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA GB200", "GB200"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada"),
        ("rtx2080ti", "RTX 2080 Ti"),
        ("NVIDIA RTX A1000", "RTX A1000"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti Super"),
        ("NVIDIA GeForce RTX 4090D", "RTX 4090 D"),
        ("Quadro RTX 6000", "Quadro RTX 6000"),
        ("NVIDIA TITAN RTX", "TITAN RTX"),
        ("AMD Instinct MI250X/MI250", "MI250X MI250"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA GeForce RTX 5080 Ti", None),
        ("NVIDIA Z900", None),
    ],
)
def test_model_names(name, known):
    assert " ".join(catalogue.names_in(name)) == (known or "")


def test_every_card_is_found_by_its_own_name():
    for model in catalogue.gpu_models().models:
        for card in model.cards:
            assert catalogue.names_in(card) == {card: model}
            assert next(iter(catalogue.readings_of(card))) == card


def test_every_pci_id_and_generation_names_a_listed_card():
    for table in catalogue.load("_chips", dict).values():
        assert [name for name in table.values() if not catalogue.model_of(name)] == []


@pytest.mark.parametrize(
    ("name", "gibibytes"),
    [
        ("H200", 141),
        ("NVIDIA L40S", 48),
        ("a40", 48),
        ("A5000", 24),
        ("Tesla T4", 16),
        ("NVIDIA H100 NVL", 94),
        ("NVIDIA H200 NVL", 141),
        ("4090", 24),
        ("RTX 4090 48GB", 48),
        ("NVIDIA H20-3e", 141),
        ("NVIDIA GH200 480GB", 96),
        ("NVIDIA L40S-12Q", 12),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", 10),
        ("AMD Instinct MI250X", 64),
        ("A100", None),
        ("NVIDIA GeForce RTX 3060", None),
        ("RTX 6000", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
    ],
)
def test_memory(name, gibibytes):
    assert catalogue.memory_of(name) == (gibibytes and gibibytes << 30)


def test_a_name_may_stand_any_number_of_times():
    assert list(catalogue.names_in("A100 " * 50_000)) == ["A100"]


def test_a_card_with_eight_lanes():
    assert catalogue.model_of("RTX 4060 Ti").pcie_rate == catalogue.pcie_rate(4) / 2


@pytest.mark.parametrize("name", ["_gpus", "_cpus", "_speeds", *builtin.names()])
def test_every_figure_says_what_it_rests_on(name):
    text = (catalogue.FOLDER / f"{name}.toml").read_text()
    for line in re.findall(
        r'^(?!model )["\w][^=#\n]* = (?:[^#\n]*[\d\[]|(?<=p2p = )).*', text, re.M
    ):
        assert re.search(r"# (measured|nccl|datasheet|guess)\b", line), line
