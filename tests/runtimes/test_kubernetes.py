import functools
import re

import jsonschema
import kubernetes_validate
import pytest
import yaml

from provisioner.errors import InputError
from tests.runtimes.rosters import CPU, H100, cloud_roster, exported_text

WORKLOADS = ["mpijob", "volcano", "vllm"]
CRDS = {"MPIJob": "kubeflow.org_mpijobs.yaml", "Job": "batch.volcano.sh_jobs.yaml"}
EFA = H100.replace(interconnect="efa", fabric_ports=32)


@pytest.fixture
def export(tmp_path):
    def documents(format, offer=H100, ranks=(0, 1, 3), name="train", **options):
        roster = cloud_roster(tmp_path, offer, ranks=ranks, name=name)
        return {d["kind"]: d for d in yaml.safe_load_all(exported_text(roster, format, **options))}

    return documents


def values(tree, key):
    """Every value of that key, at any depth."""
    children = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    here = [tree[key]] if isinstance(tree, dict) and key in tree else []
    return here + [found for child in children for found in values(child, key)]


def close(schema):
    """A CRD allows unknown keys, which the API server drops. Here they are errors."""
    if "properties" in schema:
        schema["additionalProperties"] = False
    for child in [*schema.get("properties", {}).values(), schema.get("items")]:
        if child:
            close(child)
    if isinstance(schema.get("additionalProperties"), dict):
        close(schema["additionalProperties"])
    return schema


@functools.cache
def crd_validator(file):
    crd = yaml.load(file.read_text(), yaml.CSafeLoader)
    return jsonschema.Draft4Validator(
        close(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    )


@pytest.mark.parametrize("format", ["mpijob", "volcano"])
def test_the_jobs_fit_their_closed_crd_schemas(shared, export, format):
    for offer in (H100, EFA):
        [job] = [d for kind, d in export(format, offer).items() if kind in CRDS]
        validator = crd_validator(shared / "data/crds" / CRDS[job["kind"]])
        validator.validate(job)
    values(job, "containers")[0][0]["comand"] = []
    assert not validator.is_valid(job)


@pytest.mark.parametrize("version", ["1.28", "1.37"])
@pytest.mark.parametrize("format", WORKLOADS)
def test_built_in_kinds_and_every_pod_fit_the_kubernetes_api(export, format, version):
    documents = export(format)
    pods = [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in values(documents, "template")]
    for document in [*(d for kind, d in documents.items() if kind not in CRDS), *pods]:
        kubernetes_validate.validate(document, version, strict=True)
    pods[0]["spec"]["containers"][0]["comand"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pods[0], version, strict=True)


@pytest.mark.parametrize("format", WORKLOADS)
@pytest.mark.parametrize(
    ("offer", "options", "rdma"),
    [
        (H100, {}, {"rdma/rdma_shared_device_a": 1}),
        (H100, {"rdma_resource": "rdma/ib=8"}, {"rdma/ib": 8}),
        (EFA, {}, {"vpc.amazonaws.com/efa": 32}),
        (H100.replace(interconnect="ethernet"), {}, {}),
    ],
)
def test_a_pod_takes_its_nodes_gpus_and_fabric(export, format, offer, options, rdma):
    documents = export(format, offer, **options)
    limits = values(documents, "limits")
    assert limits
    assert all(limit == {"nvidia.com/gpu": 8, **rdma} for limit in limits)
    assert values(documents, "add") == [["IPC_LOCK"]] * len(limits) * bool(rdma)
    assert values(documents, "emptyDir") == [{"medium": "Memory"}] * len(limits)
    assert all(re.search(r":v?\d", image) for image in values(documents, "image"))


def test_the_mpijob_keeps_the_operators_own_rules_and_has_a_rank_per_gpu(export):
    spec = export("mpijob")["MPIJob"]["spec"]
    roles = spec["mpiReplicaSpecs"]
    assert {role: roles[role]["replicas"] for role in roles} == {"Launcher": 1, "Worker": 3}
    assert set(values(roles, "restartPolicy")) <= {"Never", "OnFailure"}
    assert (spec["slotsPerWorker"], spec["runPolicy"]) == (8, {"cleanPodPolicy": "Running"})
    assert "-np 24 " in " ".join(values(roles["Launcher"], "command")[0])


def test_the_volcano_job_is_one_gang_on_one_shared_volume(export):
    documents = export("volcano", storage_class="nfs")
    claim, spec = documents["PersistentVolumeClaim"], documents["Job"]["spec"]
    assert {task["name"]: task["replicas"] for task in spec["tasks"]} == {"master": 1, "worker": 2}
    assert spec["minAvailable"] == 3
    assert values(spec, "claimName") == [claim["metadata"]["name"]] * 2
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert claim["spec"]["storageClassName"] == "nfs"


def test_one_cpu_node_trains_alone(export):
    spec = export("volcano", CPU, ranks=[0])["Job"]["spec"]
    assert [task["name"] for task in spec["tasks"]] == ["master"]
    assert values(spec, "limits") == [{}]


def test_vllm_spans_a_node_and_scales_to_the_fleet_on_waiting_requests(export):
    documents = export("vllm", model="org/model")
    deployment, scaler = documents["Deployment"], documents["HorizontalPodAutoscaler"]["spec"]
    [args] = values(deployment, "args")
    assert args == ["org/model", "--port", "8000", "--tensor-parallel-size", "8"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert documents["Service"]["spec"]["selector"] == labels
    assert scaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert scaler["maxReplicas"] == 3
    assert values(scaler, "metric") == [{"name": "vllm:num_requests_waiting"}]


def test_the_users_words_stay_text(export):
    words = ["train.py", "no", "1:30", "0o17", "1e3", "a: b\n- c", " x\n", "$(HOME)", "\x1b[2J\n"]
    [args, _] = values(export("volcano", command=words, name="No"), "args")
    assert args == [word.replace("$", "$$") for word in words]


@pytest.mark.parametrize(
    ("format", "offer", "options", "message"),
    [
        ("mpijob", CPU, {}, "nccl-tests needs GPUs"),
        ("vllm", CPU, {}, "vLLM needs GPUs"),
        ("vllm", H100, {"image": "vllm/vllm-openai:latest"}, "Pin the image"),
        ("vllm", H100, {"image": "localhost:5000/vllm"}, "Pin the image"),
        ("vllm", H100, {"rdma_resource": "ib=0"}, "not a resource"),
        ("vllm", H100.replace(gpu=H100.gpu.replace(vendor="amd")), {}, "is for NVIDIA GPUs"),
    ],
)
def test_a_manifest_that_could_not_work_is_refused(export, format, offer, options, message):
    with pytest.raises(InputError, match=message):
        export(format, offer, **options)
