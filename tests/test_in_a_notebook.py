"""What a notebook has at hand in place of files, and what it shows."""

import json

import numpy as np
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


def test_numbers_and_arrays_of_numpy():
    def planned(number, array):
        op = {"op": "all_reduce", "group": "tp", "shape": array([4096, 64]), "count": number(3)}
        program = {
            "world_size": number(4),
            "groups": {"tp": array([[0, 1], [2, 3]])},
            "ops": [op | {"dtype": "float16" if array is list else np.float16}],
            "pin": {number(0): "localhost:2"},
        }
        links = [{"gpus": array(pair), "bandwidth": "100GB/s"} for pair in ([0, 2], [1, 3])]
        cluster = {"machines": {"box": {"gpus": number(4), "nvlinks": links}}}
        return placer.place(program, cluster).mapping

    mapping = planned(np.int64, np.array)
    assert mapping == planned(int, list)
    assert [seat.device for seat in mapping.ranks[:2]] == [2, 0]


def test_a_mapping_as_a_dict():
    program = {"mesh": {"tp": 2}, "ops": [{"op": "all_reduce", "group": "tp", "bytes": "1GB"}]}
    seats = [{"rank": rank, "host": "localhost", "device": 7 * rank} for rank in np.arange(2)]
    scored = placer.evaluate(program, "pcie-bridged-8", {"ranks": seats})
    kept = placer.place(program, "pcie-bridged-8", keep={"ranks": seats})
    assert [seat.device for seat in kept.ranks] == [0, 7]
    assert kept.cost.seconds == scored.cost.seconds > scored.cost.default_seconds
