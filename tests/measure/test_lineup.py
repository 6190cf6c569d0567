import pytest

from placer.core.errors import InputError, PlacerError
from placer.measure.lineup import Described, Lineup
from tests.support.simulated_nvml import bridged_pairs, uuid_of

TOPOLOGY = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    return bridged_pairs().install(monkeypatch, tmp_path)


def lineup(hosts, *specs, **options):
    described = Described(specs, options)
    cluster = described.load(lambda: [described.probe(host) for host in dict.fromkeys(hosts)])
    return Lineup.of(cluster, hosts)


def places(found):
    return [f"{seat.host}:{seat.device}" for seat in found.seats]


def test_ranks_that_are_dealt_to_the_hosts_in_turn_get_their_devices_in_order():
    found = lineup(["b", "a", "b", "a", "b"])
    assert places(found) == ["b:0", "a:0", "b:1", "a:1", "b:2"]
    assert found.site.device_type == "cpu"
    assert {host: list(devices) for host, devices in found.site.devices.items()} == {
        "b": [0, 1, 2],
        "a": [0, 1],
    }


@pytest.mark.parametrize(
    ("specs", "options"), [((), {}), (("local",), {}), ((), {"machine": "local"})]
)
def test_each_hosts_probe_gives_its_machine(gpus, specs, options):
    found = lineup(["n1", "n1", "n2", "n2"], *specs, devices="5,2", **options)
    assert places(found) == ["n1:5", "n1:2", "n2:5", "n2:2"]
    assert [seat.uuid for seat in found.seats] == [uuid_of(gpus.gpus[5]), uuid_of(gpus.gpus[2])] * 2
    assert all(machine.nvlinks for machine in found.site.known.machines.values())


def test_a_topology_gets_the_probed_machines_and_keeps_its_names(gpus, tmp_path):
    (tmp_path / "topology.conf").write_text(TOPOLOGY)
    found = lineup(["n3.example.org", "n1.example.org"], str(tmp_path / "topology.conf"))
    assert places(found) == ["n3:0", "n1:0"]
    known = found.site.known
    assert [host.switch for host in known.usable_hosts()] == ["b", "a"]
    assert known.machine_of(known.hosts[0]).nvlinks


@pytest.mark.parametrize(("specs", "options"), [(["dgx-h100"], {}), ([], {"machine": "dgx-h100"})])
def test_a_given_machine_needs_no_probe(specs, options):
    def probes():
        raise PlacerError("no driver")

    found = Lineup.of(Described(specs, options).load(probes), ["n1", "n2"])
    assert places(found) == ["n1:0", "n2:0"]
    assert list(found.site.known.machines) == ["dgx-h100"]


def test_more_processes_than_gpus_are_refused(gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match=r"n1 has 2 processes and 1 usable.*--gpus-per-node"):
        lineup(["n1", "n1", "n2", "n2"])
