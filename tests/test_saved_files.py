"""Files as editors, shells and chat windows save them give what the clean file gives."""

import gzip
import json

import pytest

from placer import Cluster, Program
from placer.core.errors import InputError
from placer.core.units import Bandwidth, Duration, Size
from tests.support.readers import OPTIONAL, SAMPLES

WAYS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "fence": lambda text: f"```\n{text}\n```\n".encode(),
    "fence in a message": lambda text: f"Ours:\r\n```text\r\n{text}\r\n```\r\nWhy?".encode(
        "utf-16"
    ),
}


@pytest.fixture
def outcome(tmp_path):
    def of(name, content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return (SAMPLES | OPTIONAL)[name][1](tmp_path / "file")

    return of


@pytest.mark.parametrize("name", [*SAMPLES, "deepspeed", "deepspeed hosts"])
def test_every_way_to_save_a_file(outcome, name):
    text, _ = (SAMPLES | OPTIONAL)[name]
    expected = outcome(name, text)
    for way, save in WAYS.items():
        assert outcome(name, save(text)) == expected, way


@pytest.mark.parametrize("prompt", ["$", "me@login1:~/run$", "(env) [root@login1 ~]#"])
@pytest.mark.parametrize(
    "name", ["scontrol", "sinfo", "host file", "kubernetes yaml", "nccl", "iblinkinfo", "matrix"]
)
def test_a_copy_from_a_terminal(outcome, name, prompt):
    text, _ = SAMPLES[name]
    copied = f"{prompt} cat file\r\n{text.rstrip()}\n{prompt} "
    assert outcome(name, copied) == outcome(name, text)


@pytest.mark.parametrize("name", ["trace", "record", "flight"])
def test_gzip_over_utf_16(outcome, name):
    text, _ = SAMPLES[name]
    assert outcome(name, gzip.compress(text.encode("utf-16"))) == outcome(name, text)


@pytest.mark.parametrize(
    ("name", "clean", "typed"),
    [
        ("program", '"all_reduce"', '" AllReduce\\t"'),
        ("program", '"reduce_scatter"', '"REDUCE-SCATTER"'),
        ("program", '"bfloat16"', '"\\tBFloat16 "'),
        ("program", '"16MiB"', '" 16 mib\\t"'),
        ("program", "1000000", "1e6"),
        ("program", "1000000", '"1E6"'),
        ("program", '"count": 64', '"count": 6.4e1'),
        ("program", '"gpu"', '" CUDA"'),
        ("program", '"domain"', '"Domain "'),
        ("cluster", '"24GB/s"', '"192 Gbps\\u00a0"'),
        ("cluster", '"3us"', '"3 \\u00b5S"'),
        ("mapping", '"gpu"', '" GPU"'),
        ("mapping", '"device": 1', '"device": "1"'),
        ("config", '"bfloat16"', '"torch.BFloat16 "'),
        ("config", '"qwen3_moe"', '" Qwen3_MoE"'),
        ("config", '"vocab_size": 1000', '"vocab_size": 1e3'),
        ("config", '"bits": 8', '"bits": "8"'),
        ("config", "[\n  0\n ]", '["0"]'),
        ("record", "4096", "4.096e3"),
        ("trace", "BFloat16", "bfloat16"),
        ("paddle", '"NVL"', '" nvl"'),
        ("topology.conf", "SwitchName=", "switchname = "),
    ],
)
def test_every_way_to_type_a_value(outcome, name, clean, typed):
    text, _ = SAMPLES[name]
    assert clean in text
    ours, theirs = outcome(name, text), outcome(name, text.replace(clean, typed))
    assert theirs == ours or (name == "program" and _plan(theirs) == _plan(ours))


def _plan(output):
    """What follows the program, which keeps some values as they were written."""
    return output[json.JSONDecoder().raw_decode(output)[1] :]


def test_quantities():
    assert Size.parse(1e9) == Size.parse("1e9") == Size.parse(" 1 gB\n") == 10**9
    assert Bandwidth.parse("200 Gbit/s") == 25e9
    assert Duration.parse("5 US") == 5e-6
    with pytest.raises(InputError, match="could mean bits or bytes"):
        Bandwidth.parse("25gb/s")


def test_lists_on_the_command_line():
    typed = Cluster.load("DGX-A100", hosts=" n[1-2] ,\r\nn3,", devices=" 0-1 , 4")
    assert typed == Cluster.load("dgx-a100", hosts="n[1-3]", devices="0,1,4")


def test_a_fault_inside_a_fence_has_the_line_of_the_file(tmp_path):
    (tmp_path / "file").write_text('See:\n```json\n{"mesh": {"tp": 2},\n "ops": oops}\n```\n')
    with pytest.raises(InputError, match="line 4, column 9"):
        Program.load(tmp_path / "file")


def test_two_fenced_blocks_are_not_chosen_between(outcome):
    with pytest.raises(InputError, match="line 1, column 1: not valid JSON"):
        outcome("program", f"```\n{SAMPLES['program'][0]}```\n" * 2)
