"""What a notebook has at hand in place of files, and what it shows."""

import json

import pytest
from IPython.lib.pretty import pretty

import placer
from tests.support.paths import ROOT

MATRIX = ROOT / "examples/workstation.txt"
CONFIG = ROOT / "examples/llama-70b.json"
PROGRAM = ROOT / "examples/program.json"


def test_a_pasted_text_is_read_as_its_file_is():
    assert placer.Cluster.load(MATRIX.read_text()) == placer.Cluster.load(MATRIX)


def test_a_fault_in_a_pasted_text_does_not_repeat_it():
    with pytest.raises(placer.InputError, match=r"^the text: line 2"):
        placer.Cluster.load("a slots=4\nb slots=four")


def test_a_config_may_be_a_dict():
    config = json.loads(CONFIG.read_text())
    assert placer.Program.from_model(config, tp=8) == placer.Program.from_model(CONFIG, tp=8)
    quantized = config | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    needs = [placer.Program.from_model(c, framework="vllm").needs for c in (quantized, config)]
    assert needs[0].memory < needs[1].memory / 2


def test_a_placement_can_be_scored_on_another_cluster():
    placement = placer.place(PROGRAM, "dgx-v100")
    assert placer.evaluate(PROGRAM, "dgx-h100", placement).cost.seconds < placement.cost.seconds


def test_a_number_of_hosts_is_told_how_to_name_them():
    with pytest.raises(placer.InputError, match=r"n\[1-8\]"):
        placer.place(PROGRAM, "dgx-h100", hosts=8)


def test_a_cluster_shows_as_its_outline_and_a_program_as_its_file():
    shown = pretty(placer.Cluster.load("dgx-h100", hosts="n[1-5000]"))
    assert shown.startswith("5,000 usable hosts") and len(shown) < 2000
    program = placer.Program.load(PROGRAM)
    assert placer.Program.load(json.loads(pretty(program))) == program
