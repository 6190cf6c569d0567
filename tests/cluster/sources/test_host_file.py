import pytest

from placer import Cluster, InputError


@pytest.fixture
def free(tmp_path):
    def of(text, *others, **options):
        (tmp_path / "hostfile").write_text(text)
        cluster = Cluster.load(*others, tmp_path / "hostfile", machine="dgx-a100", **options)
        return [(host.name, tuple(cluster.free_devices(host))) for host in cluster.usable_hosts()]

    return of


@pytest.mark.parametrize(
    "text",
    [
        "b slots=4\na slots=2\n",
        "# ours\nb\tslots = 4 max_slots=8\n\nc slots=0\na slots=2  # slow\n",
        "b:4\na:2",
        "b:2\na:2\nb:2",
        "b\na\nb\nb\na\nb\n",
    ],
)
def test_each_form_gives_the_slots_in_the_files_order(free, text):
    assert free(text) == [("b", (0, 1, 2, 3)), ("a", (0, 1))]


@pytest.mark.parametrize("text", ["a\n192.0.2.1\n", "a slots=128\n192.0.2.1:8"])
def test_plain_names_and_slots_that_count_cores_are_whole_hosts(free, text):
    assert free(text) == [("a", tuple(range(8))), ("192.0.2.1", tuple(range(8)))]


def test_slots_count_among_the_chosen_devices(free):
    assert free("a slots=2", devices="7,5,3") == [("a", (7, 5))]


def test_no_other_host_of_a_topology_is_used(free, tmp_path):
    (tmp_path / "topology.conf").write_text("SwitchName=s Nodes=n[1-4]")
    assert free("n3.site:1\nn2.site:1", tmp_path / "topology.conf") == [("n3", (0,)), ("n2", (0,))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a slots=4\nb slots=four", "line 2: 'b slots=four' is not a line of a host file"),
        ("a slots=0", "no host has a slot"),
        ("hello", "the file begins with 'hello'"),
        ("tp: 2\npp: 4", "the file begins with"),
    ],
)
def test_refusals(free, text, message):
    with pytest.raises(InputError, match=message):
        free(text)


@pytest.mark.parametrize("name", ["n01", "gpu-box", "atlas.site.org", "localhost", "192.0.2.1"])
def test_one_bare_name_is_a_whole_host(free, name):
    assert free(f"# ours\n{name}\n") == [(name, tuple(range(8)))]
