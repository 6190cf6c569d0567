"""Kubernetes. Its export is a patch that puts one of a job's pods on each planned node.

All the pods come from one template, so any of them may land on any planned node. That is enough:
`placer exec` takes its ranks from the node that it finds itself on.
"""

import shlex
from hashlib import sha256

from placer.core.errors import InputError, located
from placer.launch.export import Export, Request
from placer.launch.launchers.kubernetes import kinds, pod
from placer.launch.launchers.kubernetes.patch import Patch, load_manifest, to_yaml

_USUAL_CONTAINER = "main"


def export(request: Request) -> Export:
    mapping = request.mapping
    if mapping.is_on_localhost:
        raise InputError("the mapping names no node; plan on a list of nodes, or with --hosts")
    ranks_per_pod = _ranks_per_pod(request)
    with located(request.manifest_path or "the job"):
        patch = Patch(_manifest(request))
        identity = f"{patch.text('metadata', 'name')!r:.300} {list(request.hosts)}"
        plan = pod.Plan(
            nodes=list(request.hosts),
            gpus=0 if mapping.ranks[0].device_type == "cpu" else ranks_per_pod,
            label=sha256(identity.encode(errors="replace")).hexdigest()[:16],
            mapping_text=pod.mapping_text(mapping),
        )
        templates = kinds.set_sizes(patch, len(plan.nodes), ranks_per_pod)
        for template in templates:
            pod.place(patch, template, plan)
            if request.manifest_path:  # a strategic patch would replace the job's own tolerations
                pod.tolerate_usual_taints(patch, template.path)

    mapping_path = pod.MAPPING_PATH if plan.mapping_text else "MAPPING"
    exec_words = f"placer exec {mapping_path}"
    if request.uses_local_rank:
        exec_words += " --uses-local-rank"
    notes = [f"The pods' command is `torchrun --no-python {exec_words} -- COMMAND`."]
    if not plan.mapping_text:
        notes.append("The mapping is too large to travel in the patch: put it on a volume.")
    if any(pod.claims_its_gpus(patch, template.path) for template in templates):
        notes.append(f"The pods claim their GPUs: each pod's claim must be for {plan.gpus}.")
    if not request.manifest_path:
        notes.append(
            f"This fits a Job for NVIDIA's GPUs whose container is named `{_USUAL_CONTAINER}`. For "
            "any other Job, a JobSet or a PyTorchJob, add --manifest."
        )
    return Export(
        text=to_yaml(patch.operations if request.manifest_path else patch.document),
        command=_command(request),
        uses_exec=True,
        note="\n".join(notes),
    )


def _manifest(request: Request) -> object:
    """Without the user's own, the least of a Job. Once patched, that is a strategic patch."""
    if request.manifest_path:
        return load_manifest(request.manifest_path)
    pod_spec = {"containers": [{"name": _USUAL_CONTAINER}]}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod_spec}}}


def _command(request: Request) -> str:
    """A job's pod template cannot change once it exists, so the file is patched beforehand."""
    manifest = shlex.quote(request.manifest_path or "job.yaml")
    patch_type = "json" if request.manifest_path else "strategic"
    return (
        f"kubectl patch --local -f {manifest} --type {patch_type} "
        f"--patch-file {request.quoted_path} -o json | kubectl create -f -"
    )


def _ranks_per_pod(request: Request) -> int:
    fewest = min(request.hosts, key=lambda host: len(request.hosts[host]))
    most = max(request.hosts, key=lambda host: len(request.hosts[host]))
    count = len(request.hosts[most])
    if len(request.hosts[fewest]) != count:
        raise InputError(
            f"a job's pods all ask for the same number of GPUs, and {most} has {count} ranks and "
            f"{fewest} has {len(request.hosts[fewest])}; plan again with --ranks-per-host N"
        )
    return count
