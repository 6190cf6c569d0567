"""Assumptions keep their meaning in files, which hold only their sentences."""

from string import Formatter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import placer
from placer import Cluster
from placer.cluster.assumptions import Assumption, Kind, Topic
from placer.cluster.parts import Host, Machine
from placer.core.errors import InputError
from tests.cluster.examples.specs import write

PCIE_MATRIX = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tPHB\t0-31\nGPU1\tPHB\t X \t0-31\n"


@pytest.mark.parametrize("kind", Kind)
def test_a_sentence_gives_back_its_kind_and_facts(kind):
    names = [name for _, name, _, _ in Formatter().parse(kind.wording) if name]
    facts = {name: f"some {name}" for name in names}
    parsed = Assumption.parse(str(Assumption(kind, **facts)))
    assert (parsed.kind, parsed.facts) == (kind, facts)


@given(st.sampled_from(Kind), st.text("{}: a", max_size=100))
def test_any_sentence_stays_as_it_is(kind, text):
    for sentence in (text, kind.wording, text + kind.wording, kind.wording + text):
        assert str(Assumption.parse(sentence)) == sentence


@pytest.mark.parametrize(
    ("sentence", "topics"),
    [
        (
            "The GPUs are taken to have PCIe 4.0 x16 with P2P; name them with --gpu-model.",
            {Topic.P2P, Topic.PCIE_RATE},
        ),
        (
            "The GPUs are taken to have 25 GB/s per NVLink and PCIe 5.0 (as on H100); "
            "name them with --gpu-model.",
            {Topic.P2P, Topic.PCIE_RATE, Topic.NVLINK_RATE},
        ),
        ("GPU 1: PCIe idles at x8; x16 is assumed under load.", {Topic.PCIE_RATE}),
    ],
)
def test_the_first_releases_sentences_keep_their_topics(sentence, topics):
    assert topics <= set(Assumption.parse(sentence).kind.topics)


def test_a_word_in_a_users_sentence_decides_nothing(load):
    cluster = load({"hosts": [{"name": "a", "machine": "dgx-a100"}], "assumed": ["no MIG here"]})
    assert cluster.assumed == ("no MIG here",)
    assert not any(cluster.assumptions_about(topic) for topic in Topic)


def test_p2p_is_in_doubt_until_the_model_is_named():
    matrix = write("topo.txt", PCIE_MATRIX)
    Cluster.load(matrix).save("saved.json")
    for spec in (matrix, "saved.json"):
        [doubt] = Cluster.load(spec).assumptions_about(Topic.P2P, "nvidia-smi")
        assert doubt.kind == Kind.UNNAMED_PCIE_GPUS
    assert not Cluster.load(matrix, gpu_model="RTX 4090").assumptions_about(Topic.P2P)


def test_an_assumption_that_names_a_machine_concerns_only_that_one(load):
    hosts = [{"name": "a", "machine": "bare"}, {"name": "b", "machine": "dgx-a100"}]
    cluster = load({"machines": {"bare": {"gpus": 2}}, "hosts": hosts})
    assert cluster.assumptions_about(Topic.PCIE_RATE, "bare")
    assert not cluster.assumptions_about(Topic.PCIE_RATE, "dgx-a100")


def test_one_pasted_host_casts_no_doubt_on_the_others():
    write("hosts/a.txt", "GPU 0: NVIDIA L4\nGPU 1: NVIDIA L4\n" + PCIE_MATRIX)
    write("hosts/b.txt", PCIE_MATRIX)
    Cluster.load("hosts").save("saved.json")
    for spec in ("hosts", "saved.json"):
        cluster = Cluster.load(spec)
        doubted = [bool(cluster.assumptions_about(Topic.P2P, h.machine)) for h in cluster.hosts]
        assert doubted == [False, True]


def test_a_pasted_machine_casts_no_doubt_on_a_built_in_one(load):
    hosts = [{"name": "a", "machine": "pcie-8"}, {"name": "b"}]
    cluster = load({"hosts": hosts}, machine=write("topo.txt", PCIE_MATRIX))
    assert cluster.assumptions_about(Topic.P2P, "nvidia-smi")
    assert not cluster.assumptions_about(Topic.P2P, "pcie-8")


def test_a_saved_cluster_still_says_why_gpus_are_missing():
    cluster = Cluster(machines={"m": Machine(2)}, hosts=(Host("a", "m", free=(0,)),))
    cluster.assuming(Assumption(Kind.MIG_MODE, gpus="GPU 1")).save("saved.json")
    program = {"world_size": 2, "ops": [{"op": "send", "ranks": [0, 1], "bytes": 8}]}
    with pytest.raises(InputError, match="GPU 1: left out, since MIG mode"):
        placer.place(program, "saved.json")


def test_a_list_that_is_cut_short_says_so():
    hosts = ",".join(f"ip-10-0-{number}-17.us-east-2.compute.internal" for number in range(3))
    sentence = str(Assumption(Kind.NODES_CORDONED, hosts=hosts))
    assert sentence == f"{hosts[:77]}...: left out, cordoned"
    assert Assumption.parse(sentence).kind is Kind.NODES_CORDONED
