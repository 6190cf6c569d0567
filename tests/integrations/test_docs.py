"""Every block of code in the manual, run in order, page by page, in a reader's folder."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import placer
from tests.cluster.sources.nccl_tests.example_logs import log
from tests.support.paths import DATA, ROOT
from tests.support.stand_ins import TOOLS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its blocks need a Ray cluster, so tests/integrations/ray_cluster runs them.
RAY_PAGE = ROOT / "docs/ray.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

# The reader's own script. It notes which rank it was given.
TRAIN = """\
import os
with open("ranks.log", "a") as log:
    log.write(f"{os.environ['RANK']}/{os.environ['WORLD_SIZE']}\\n")
"""
ANYTHING = """\
import os
assert len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) == 2
"""
# Gives every Python that starts in the reader's folder a simulated host with eight bridged GPUs.
WITH_GPUS = f"""\
import pathlib, sys, tempfile
if sys.argv[0].endswith("placer"):
    import pytest
    sys.path.append({str(ROOT)!r})
    from tests.support.simulated_nvml import bridged_pairs
    bridged_pairs().install(pytest.MonkeyPatch(), pathlib.Path(tempfile.mkdtemp()))
"""
GPU = '<pci busid="000{}:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>'
PARTIAL_XML = f'<system><cpu numaid="0">{"".join(map(GPU.format, range(8)))}</cpu></system>'
READERS_FILES = {
    "topology-files.md": {
        "topo.xml": (DATA / "bridged-pair.xml").read_text(),
        "ndv4-topo.xml": PARTIAL_XML,
        "paddle-cluster.json": (DATA / "paddle-two-hosts.json").read_text(),
    },
    "nccl-tests.md": {
        "logs/first.txt": log(hosts=("n01", "n02"), gpus=8),
        "logs/second.txt": log(hosts=("n03", "n04"), gpus=8),
    },
    "run.md": {
        "program.json": json.dumps(
            {"mesh": {"tp": 2, "dp": 2}, "ops": [{"op": "all_reduce", "group": "tp", "bytes": 64}]}
        ),
        "cluster.json": json.dumps(
            {
                "machines": {"pair": {"device_type": "cpu", "gpus": 2}},
                "hosts": [{"name": "n[01-02]", "machine": "pair"}],
            }
        ),
    },
}
ENVIRONMENTS = {"schedulers.md": {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n[01-02]"}}

needs_no_gpu = pytest.mark.skipif(
    Path("/dev/nvidiactl").exists(), reason="the examples plan for other GPUs than this host's"
)


def blocks(page):
    return BLOCK.findall(page.read_text())


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def run(tmp_path):
    """Runs a command beside the examples, with stand-ins for the tools that a site would have."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("train.py", "pretrain_gpt.py"):
        (tmp_path / name).write_text(TRAIN)
    (tmp_path / "anything.py").write_text(ANYTHING)
    (tmp_path / "with-gpus").mkdir()
    (tmp_path / "with-gpus/sitecustomize.py").write_text(WITH_GPUS)
    (tools := tmp_path / "bin").mkdir()
    for name in TOOLS:
        (tools / name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/support/stand_ins.py" {name} "$@"\n'
        )
        (tools / name).chmod(0o755)
    inherited = {name: value for name, value in os.environ.items() if "SLURM" not in name}
    inherited["PATH"] = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    inherited["TMPDIR"] = str(tmp_path)
    inherited["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

    def run(command, **environment):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
        with subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", command],
            cwd=tmp_path,
            env=inherited | {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port} | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as shell:
            try:
                printed = shell.communicate(timeout=180)[0]
            finally:
                if shell.poll() is None:
                    os.killpg(shell.pid, signal.SIGTERM)
        assert shell.returncode == 0, f"{command}\n{printed}"
        return printed

    return run


@needs_no_gpu
@each([page for page in PAGES if blocks(page) and page != RAY_PAGE])
def test_every_block_runs_and_prints_what_is_shown(page, run, tmp_path):
    pytest.importorskip("torch")
    for name, text in READERS_FILES.get(page.name, {}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    printed = None
    for language, code in blocks(page):
        if language == "sh" and "placer exec --gpus" in code:
            printed = run(code, PYTHONPATH=str(tmp_path / "with-gpus"))
            assert "warning" not in printed and "16 ranks on" in printed
            assert_each_rank_ran_once(tmp_path / "ranks.log")
        elif language == "sh":
            printed = run(code, **ENVIRONMENTS.get(page.name, {}))
            if "train.py" in code.split():
                assert_each_rank_ran_once(tmp_path / "ranks.log")
        elif language == "python":
            (tmp_path / "block.py").write_text(code)
            launcher = "torchrun --nproc-per-node=2" if "init_process_group" in code else "python"
            printed = run(f"{launcher} block.py")
        elif language == "json":
            (file := tmp_path / "block.json").write_text(code)
            if "hosts" in json.loads(code):
                assert placer.place(ROOT / "examples/program.json", file).cost.seconds > 0
            else:
                assert placer.place(file, "dgx-h100").cost.seconds > 0
        else:
            assert (language, code) == ("text", printed), "text is what the block above prints"


def assert_each_rank_ran_once(log):
    ran = log.read_text().split()
    assert sorted(ran) == sorted(f"{rank}/{len(ran)}" for rank in range(len(ran)))
    log.unlink()


def test_the_cluster_page_shows_the_example_file():
    assert ("json", (ROOT / "examples/cluster.json").read_text()) in blocks(
        ROOT / "docs/cluster.md"
    )


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """Each relative link's file and heading."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, heading = link.partition("#")
        yield ((page.parent / path).resolve() if path else page), heading


def headings(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@each([*PAGES, ROOT / "CHANGELOG.md"])
def test_every_relative_link_resolves(page):
    broken = [
        (target, heading)
        for target, heading in links(page)
        if not target.exists() or (heading and heading not in headings(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}
