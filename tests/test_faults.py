"""When the world fails, nothing is lost or half written, and one line names the cause."""

import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count

import pynvml
import pytest

from placer import Cluster
from placer.core.errors import PlacerError
from placer.mapping import Mapping
from tests.support import simulated_nvml as sim
from tests.support.paths import ROOT
from tests.support.readers import DATA, RECORD

PLAN = [ROOT / "examples/program.json", "--cluster", "pcie-bridged-8"]
CONFIG = ROOT / "examples/llama-70b.json"
MAP = ["map", *PLAN, "-o", "mapping.json"]
PRINTING = {
    "help": ["--help"],
    "version": ["--version"],
    "exec's help": ["exec", "--help"],
    "map": ["map", *PLAN],
    "explain": ["explain", *PLAN],
    "cluster": ["cluster", "dgx-a100"],
    "cluster --show": ["cluster", "dgx-a100", "--show"],
    "model": ["model", CONFIG, "--tp", "8"],
    "suggest": ["suggest", CONFIG, "--cluster", "dgx-h100", "--inference"],
    "trace": ["trace", "record.json"],
    "export": ["export", DATA / "version-1/mapping.json", "--for", "slurm"],
    "schema": ["schema", "program"],
}


@pytest.fixture
def start(tmp_path):
    """Starts the command, after the Python in `first`, in a folder with an old mapping."""
    (tmp_path / "mapping.json").write_text("old")

    def start(arguments, first="", **options):
        script = f"import os, signal\n{first}\nfrom placer.cli import main; main()"
        command = [sys.executable, "-B", "-c", script, *map(str, arguments)]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **options)

    return start


def end(process):
    _, said = process.communicate(timeout=120)
    return process.returncode, said


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("name", PRINTING)
def test_a_closed_pipe(start, tmp_path, name):
    (tmp_path / "record.json").write_text(json.dumps(RECORD))
    reader, writer = os.pipe()
    os.close(reader)
    process = start(PRINTING[name], stdout=writer)
    os.close(writer)
    assert end(process) == (1, "placer: error: standard output: cannot write it: Broken pipe\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", [["--help"], ["explain", *PLAN], ["map", *PLAN, "-o", "/dev/full"]]
)
def test_a_full_disk(start, arguments):
    full = os.open("/dev/full", os.O_WRONLY)
    status, said = end(start(arguments, stdout=full))
    os.close(full)
    assert (status, said.count("\n")) == (1, 1)
    assert said.endswith(": cannot write it: No space left on device\n")


def small_quota():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


def test_a_disk_that_fills_half_way(start, tmp_path):
    result = end(start(MAP, preexec_fn=small_quota))
    assert result == (1, "placer: error: mapping.json: cannot write it: File too large\n")
    assert contents(tmp_path) == {"mapping.json": "old"}


def test_a_short_write_to_unbuffered_output_is_noticed(start, tmp_path):
    with (tmp_path / "out").open("w") as out:
        unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
        result = end(start(["map", *PLAN], stdout=out, preexec_fn=small_quota, env=unbuffered))
    assert result == (1, "placer: error: standard output: cannot write it: File too large\n")


def test_output_to_dev_stdout_keeps_the_log_behind_it(start, tmp_path):
    with (tmp_path / "mapping.json").open("a") as log:
        end(start(["cluster", "dgx-a100", "-o", "/dev/stdout"], stdout=log))
    assert (tmp_path / "mapping.json").read_text().startswith("old{")


def test_a_kill_during_a_write(start, tmp_path):
    process = start(MAP, "os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)")
    assert end(process) == (-signal.SIGKILL, "")
    assert (tmp_path / "mapping.json").read_text() == "old"
    # The draft is hidden, so a folder of probes still loads.
    assert [name for name in contents(tmp_path) if name[0] != "."] == ["mapping.json"]


CTRL_C = (
    "signal.signal(2, signal.default_int_handler)\nctrl_c = lambda *_: signal.raise_signal(2)\n"
)


@pytest.mark.parametrize(
    "moment",
    [
        "os.fsync = ctrl_c",
        "import sys; sys.addaudithook(lambda _, on: on[:1] == ('numpy',) and ctrl_c())",
    ],
    ids=["writing", "importing"],
)
def test_ctrl_c(start, tmp_path, moment):
    assert end(start(MAP, CTRL_C + moment)) == (130, "")
    assert contents(tmp_path) == {"mapping.json": "old"}


def test_running_out_of_memory(start, tmp_path):
    status, said = end(start(MAP, "os.fsync = lambda _: bytes(1 << 60)"))
    assert (status, said.count("\n")) == (1, 1)
    assert said.startswith("placer: error: out of memory")
    assert contents(tmp_path) == {"mapping.json": "old"}


def test_sixteen_planners_writing_one_file(start, tmp_path):
    # Each waits with its draft written, so that all sixteen writes overlap.
    wait = "os.fsync = lambda _: (print('ready'), os.read(0, 1))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    planners = [start([*MAP, "--hosts", "n" * size], wait, **pipes) for size in range(1, 17)]
    assert [planner.stdout.readline() for planner in planners] == ["ready\n"] * 16
    assert (tmp_path / "mapping.json").read_text() == "old"
    for planner in planners:
        planner.stdin.write("!")
        planner.stdin.flush()
    for planner in planners:
        assert end(planner)[0] == 0
        assert len(Mapping.load(tmp_path / "mapping.json").seats_by_host) == 1
    assert list(contents(tmp_path)) == ["mapping.json"]


class FailingOnce(dict):
    """For `SimulatedHost.failing`: one call, counted over all functions, finds the GPU lost."""

    def __init__(self, call):
        self.call, self.calls, self.function = call, count(), None

    def __contains__(self, name):
        if fails := next(self.calls) == self.call and name != "nvmlShutdown":
            self.function = name
        return fails

    def get(self, _):
        return pynvml.NVML_ERROR_GPU_IS_LOST


@pytest.mark.parametrize("make", [sim.bridged_pairs, sim.gb200_tray])
def test_an_nvml_call_that_fails_half_way(monkeypatch, tmp_path, make):
    host = make().install(monkeypatch, tmp_path)
    host.failing = FailingOnce(None)
    Cluster.load("local")
    calls = next(host.failing.calls) - 1
    for call in [*range(0, calls - 30, calls // 40), *range(calls - 30, calls)]:
        host.failing = FailingOnce(call)
        with pytest.raises(PlacerError, match="GPU is lost") as caught:
            Cluster.load("local")
        assert (caught.value.exit_status, host.open_sessions) == (1, 0), host.failing.function


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "cannot be run: No such file"),
        # Its child keeps the pipes open after scontrol itself is killed.
        ("echo SwitchName=s Nodes=n1; /bin/sleep 3 & wait", "gave no answer in 0.5 s"),
        ("echo SwitchName=s Nodes=n1; kill -9 $$", "failed with status -9"),
    ],
    ids=["missing", "hanging", "dying"],
)
def test_scontrol(start, tmp_path, script, cause):
    if script:
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "scontrol").chmod(0o755)
    job = {"PATH": str(tmp_path), "SLURM_JOB_NODELIST": "n1"}
    impatient = "from placer.cluster.sources.slurm import job; job.PATIENCE_SECONDS = 0.5"
    first = impatient if "no answer" in cause else ""
    status, said = end(start(["cluster", "slurm", "-o", "mapping.json"], first, env=job))
    assert (status, said.count("\n")) == (1, 1)
    assert f"`scontrol show topology` {cause}" in said
    assert (tmp_path / "mapping.json").read_text() == "old"
