"""The patch, and the GPUs that a pod gets. tests/integrations has Kubernetes apply it."""

import pytest
import yaml

from placer.core.errors import InputError
from placer.launch import gpus, launchers
from placer.launch.export import Request
from placer.mapping import Mapping, Seat
from tests.support.kubernetes import container, job, job_set, pytorch_job, template

PODS = template(container("main", 8))
RESOURCES = "/spec/template/spec/containers/0/resources"


def mapping_on(*hosts):
    return Mapping(ranks=[Seat(rank, host, rank) for rank, host in enumerate(hosts)])


@pytest.fixture
def export(tmp_path):
    def export(mapping, *manifests):
        path = tmp_path / "job.yaml"
        path.write_text(yaml.safe_dump_all(manifests))
        request = Request(mapping, "M", "F", manifest_path=str(path) if manifests else None)
        return launchers.export("kubernetes", request)

    return export


def values(exported):
    return {each["path"]: each["value"] for each in yaml.safe_load(exported.text)}


def test_names_stay_text_and_the_mapping_travels_along(export):
    names = ["y", "1e3", "0o17", "null", "*a", "a:#b", "!x", '"']
    text = export(mapping_on(*names)).text
    assert all(f'- "{name}"' in text for name in names[:-1])
    pods = yaml.safe_load(text)["spec"]["template"]
    [required] = pods["spec"]["affinity"]["nodeAffinity"].values()
    terms = required["nodeSelectorTerms"]
    assert [term["matchFields"][0]["values"] for term in terms] == [[name] for name in names]
    assert Mapping.parse(pods["metadata"]["annotations"]["placer-mapping"]) == mapping_on(*names)


def test_a_mapping_too_large_for_an_annotation_stays_out(export):
    exported = export(mapping_on(*(f"node-{rank // 64}" for rank in range(8192))))
    assert "placer-mapping" not in exported.text and "too large" in exported.note


def test_the_manifest_says_how_gpus_are_asked_for(export):
    mapping = mapping_on("a", "a")
    amd = values(export(mapping, job("j", template(container("main", 8, "amd.com/gpu")))))
    assert amd[f"{RESOURCES}/limits/amd.com~1gpu"] == 2
    assert amd[f"{RESOURCES}/requests"] == {"amd.com/gpu": 2}
    claiming = container("main", resources={"claims": [{"name": "gpus"}]})
    exported = export(mapping, job("j", template(claiming)))
    assert not any(path.startswith(RESOURCES) for path in values(exported))
    assert "claim must be for 2" in exported.note


def test_an_elastic_pytorch_job_gets_the_planned_size(export):
    manifest = pytorch_job("j", Worker=PODS)
    manifest["spec"]["elasticPolicy"] = {"minReplicas": 1, "maxReplicas": 9, "nProcPerNode": 8}
    patch = values(export(mapping_on("a", "b", "c"), manifest))
    assert patch["/spec/pytorchReplicaSpecs/Worker/replicas"] == 3
    assert patch["/spec/elasticPolicy/nProcPerNode"] == 1 and "/spec/nprocPerNode" not in patch
    assert patch["/spec/elasticPolicy/minReplicas"] == patch["/spec/elasticPolicy/maxReplicas"] == 3


@pytest.mark.parametrize(
    ("hosts", "manifests", "message"),
    [
        ("aab", [], "a has 2 ranks and b has 1"),
        (["localhost"], [], "names no node"),
        ("ab", [{"kind": "Deployment"}], "is a 'Deployment'; give a Job"),
        ("ab", [job("j", PODS), {"kind": "Service"}], "holds 2 objects"),
        ("ab", [job("j", template())], "give the pods a container"),
        ("ab", [job_set("j", one=PODS, other=PODS)], "2 of its replicatedJobs"),
        ("ab", [pytorch_job("j", Master=PODS)], "add a Worker"),
    ],
)
def test_refusals(export, hosts, manifests, message):
    with pytest.raises(InputError, match=message):
        export(mapping_on(*hosts), *manifests)


@pytest.mark.parametrize(
    ("seen", "variables", "mask"),
    [
        (None, {}, "1,0"),
        (["GPU-x", "GPU-y"], {}, "1,0"),
        (["GPU-6", "GPU-3"], {}, "0,1"),
        (["GPU-w", "GPU-x", "GPU-y", "GPU-z"], {"NVIDIA_VISIBLE_DEVICES": "GPU-z,GPU-x"}, "3,1"),
        (["GPU-x", "GPU-y", "GPU-z"], {}, None),
        (["GPU-x"], {}, None),
        (None, {gpus.POD_GPUS: "8"}, None),
    ],
)
def test_a_pod_uses_the_gpus_that_it_got(monkeypatch, seen, variables, mask):
    monkeypatch.setattr(gpus, "installed_uuids", lambda: seen)
    seats = [Seat(0, "a", 6, uuid="GPU-6"), Seat(1, "a", 3, uuid="GPU-3")]
    environ = {gpus.POD_GPUS: "2"} | variables
    if mask:
        assert gpus.mask_for(seats, environ)["CUDA_VISIBLE_DEVICES"] == mask
    else:
        with pytest.raises(InputError, match="the pod asked for"):
            gpus.mask_for(seats, environ)


def test_a_name_that_aliases_make_huge_is_refused_unread(export):
    name = ["x"]
    for _ in range(40):
        name = [name, name]
    with pytest.raises(InputError, match=r"metadata\.name does not have the shape"):
        export(mapping_on("n1"), {"kind": "Job", "metadata": {"name": name}})
