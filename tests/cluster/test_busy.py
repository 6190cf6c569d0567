"""What becomes of busy GPUs: in plans, in messages, on other hosts and in saved probes."""

import pytest
from rich.console import Console

import placer
from placer.cluster.sources.slurm import job as slurm_job
from placer.core.errors import InputError
from placer.report.cluster_outline import outline
from placer.report.summary import summary
from placer.suggestion.gpus import pools_of
from tests.support import simulated_nvml as simulated

GIB = 1 << 30
NOTE = "GPU 1: left out as busy (process 5000000, 30 GiB in use)"
IDLE = (0, 2, 3, 4, 5, 6, 7)


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    monkeypatch.setenv("PLACER_HOST", "box")
    host = simulated.bridged_pairs().install(monkeypatch, tmp_path)
    host.gpus[1].compute = {5_000_000: 30 * GIB}
    return host


@pytest.fixture(params=["live", "saved"])
def probe(request, tmp_path):
    if request.param == "live":
        return "local"
    placer.Cluster.load("local").save(tmp_path / "box.json")
    return tmp_path / "box.json"


def program(ranks, **more):
    ops = [{"op": "all_reduce", "group": "tp", "bytes": "1GB"}]
    return {"mesh": {"tp": ranks}, "ops": ops, **more}


def devices(placement):
    return sorted(seat.device for seat in placement.ranks)


def test_a_plan_avoids_a_busy_gpu_and_says_so(probe):
    placement = placer.place(program(2), probe)
    assert devices(placement) == [2, 3]
    assert f"Assumed: {NOTE}." in summary(placement)


def test_the_outline_shows_it(capsys):
    Console(width=200).print(outline(placer.Cluster.load("local")))
    assert "free, 1 busy" in capsys.readouterr().out


def test_a_refusal_names_it_and_the_way_to_use_it(probe):
    with pytest.raises(InputError, match=r"only 7 free devices.*--devices") as refusal:
        placer.place(program(8), probe)
    assert NOTE in str(refusal.value)


def test_naming_it_includes_it(probe):
    cluster = placer.Cluster.load(probe, devices="1,0")
    assert cluster.hosts[0].free == (1, 0)
    said = summary(placer.place(program(2), cluster))
    assert "GPU 1: named by --devices, though busy" in said
    assert "left out" not in said


@pytest.mark.parametrize("options", [{}, {"devices": "3,1"}, {"devices": "2-3"}])
def test_loading_again_changes_nothing(tmp_path, options):
    cluster = placer.Cluster.load("local", **options)
    cluster.save(tmp_path / "box.json")
    assert placer.Cluster.load(cluster) == cluster == placer.Cluster.load(tmp_path / "box.json")


def test_a_hidden_gpu_is_neither_mentioned_nor_brought_back(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2")
    cluster = placer.Cluster.load("local")
    assert (cluster.hosts[0].free, cluster.hosts[0].in_use) == ((3, 2), ())
    assert "busy" not in str(cluster.assumed)


def test_free_memory_counts_against_a_need(host):
    host.gpus[2].graphics = {5_000_001: 2 * GIB}
    assert devices(placer.place(program(2, needs={"memory": "78GiB"}))) == [2, 3]
    assert devices(placer.place(program(2, needs={"memory": "79GiB"}))) == [4, 5]
    with pytest.raises(InputError, match="other programs leave 50 GiB of GPU 1 of box"):
        placer.place(program(2, needs={"memory": "60GiB"}), devices="0-1")
    assert pools_of(placer.Cluster.load("local"), None)[0].memory == 78 * GIB


def test_other_hosts_are_not_shrunk(probe, saved):
    hosts = saved({"hosts": [{"name": "n[1-2]"}]}, "hosts.json")
    for cluster in (
        placer.Cluster.load(probe, hosts="a,b"),
        placer.Cluster.load(hosts, machine=probe),
        placer.Cluster.load(machine=probe),
    ):
        assert {len(cluster.free_devices(host)) for host in cluster.hosts} == {8}
        assert not any(host.in_use for host in cluster.hosts)
        assert not any("busy" in note or "GPUs free" in note for note in cluster.assumed)


@pytest.mark.parametrize(("nodes", "free"), [("box", [IDLE]), ("box,other", [None, None])])
def test_only_an_allocation_of_one_host_goes_by_its_use(monkeypatch, nodes, free):
    monkeypatch.setenv("SLURM_JOB_NODELIST", nodes)
    monkeypatch.setattr(slurm_job, "_show_topology", lambda name: "")
    monkeypatch.setattr(slurm_job, "_if_known", lambda *arguments: "")
    assert [host.free for host in placer.Cluster.load("slurm").hosts] == free


@pytest.mark.parametrize(("count", "said"), [(2, "GPU 1 of n1: left out"), (6, "GPUs of n[0-5]:")])
def test_each_probed_host_keeps_its_own_use(monkeypatch, count, said):
    probes = []
    for number in range(count):
        monkeypatch.setenv("PLACER_HOST", f"n{number}")
        probes.append(placer.Cluster.load("local"))
    cluster = placer.Cluster.load(*probes)
    assert [host.free for host in cluster.hosts] == [IDLE] * count
    assert said in str(cluster.assumed)
    assert placer.Cluster.load(cluster, exclude="n0").hosts[0].in_use == ()


def test_the_mapping_of_a_running_job_can_be_explained_and_kept(host):
    job = program(7, needs={"memory": "70GiB"})
    planned = placer.place(job)
    for gpu in IDLE:
        host.gpus[gpu].compute = {5_000_001 + gpu: 75 * GIB}
    assert placer.Cluster.load("local").hosts[0].free == ()
    assert placer.evaluate(job, "local", planned.mapping).cost.seconds == planned.cost.seconds
    assert placer.place(job, keep=planned).ranks == planned.ranks


def test_a_pin_names_its_gpu():
    assert devices(placer.place(program(2, pin={"0": "localhost:1"}))) == [0, 1]


@pytest.mark.parametrize("left_out", [False, True])
def test_the_use_of_a_gpu_that_the_host_lacks_is_refused(saved, left_out):
    entry = {"name": "a", "machine": "pcie-8", "in_use": [{"gpu": 8, "left_out": left_out}]}
    with pytest.raises(InputError, match="in_use"):
        placer.Cluster.load(saved({"hosts": [entry]}, "cluster.json"))
