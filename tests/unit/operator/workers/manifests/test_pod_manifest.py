import base64
import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.builders import make_job
from trainshed.protocol import job as pod_layout
from trainshed_operator.api.status import PodSet, Status
from trainshed_operator.controller.core import pod_set
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests import assets, pod_manifest, pod_revision, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError

GPU = "nvidia.com/gpu"
MIG = "nvidia.com/mig-1g.10gb"
KEYS = Keys(b"master")


def job_with(per_pod=1, **spec):
    return make_job(status=Status(image="image", workers_per_pod=per_pod), **spec)


def build(**options):
    return pod_manifest.build(job_with(**options), PodSettings(), 0, "job-0-0")


def document(**options):
    config_map = assets.config_map(job_with(**options), PodSettings(), build(**options))
    return pod_layout.Job.decode(base64.b64decode(config_map["binaryData"][pod_layout.JOB_FILE]))


def trainer_with(**fields):
    return {"spec": {"containers": [{"name": "trainer", **fields}]}}


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(any(contains(item, wanted) for item in whole) for wanted in part)
    return whole == part


@pytest.mark.parametrize(
    ("config", "requests", "limits"),
    [
        ({}, {"cpu": "2"}, {}),
        ({"resourcesPerWorker": {"memory": "1Gi"}}, {"cpu": "2", "memory": "2Gi"}, {}),
        ({"useGpu": True}, {GPU: "2", "cpu": "4", "memory": "16Gi"}, {GPU: "2"}),
        ({"resourcesPerWorker": {"CPU": 0, "memory": 1e9}}, {"memory": "2000000000"}, {}),
        (
            {"resourcesPerWorker": {"cpu": "250m", "memory": "16Gi"}},
            {"cpu": "0.5", "memory": "32Gi"},
            {},
        ),
        (
            {"useGpu": True, "resourcesPerWorker": {GPU: 4}},
            {GPU: "8", "cpu": "16", "memory": "64Gi"},
            {GPU: "8"},
        ),
        ({"resourcesPerWorker": {"rdma/hca": 1}}, {"rdma/hca": "2"}, {"rdma/hca": "2"}),
    ],
)
def test_resources_are_per_worker(config, requests, limits):
    pod = build(per_pod=2, scalingConfig=config)
    assert template.trainer(pod)["resources"] == {"requests": requests, "limits": limits}
    assert ("tolerations" in pod["spec"]) == (GPU in requests)


def test_defaults_never_override_the_templates_resources():
    own = trainer_with(resources={"limits": {"cpu": "500m", "memory": "1Gi", GPU: 2}})
    for config in ({}, {"useGpu": True}):
        pod = build(podTemplate=own, scalingConfig=config)
        assert template.trainer(pod)["resources"]["requests"] == {}
    assert document(podTemplate=own).gpus_per_worker == 2


@pytest.mark.parametrize(("cpu", "threads"), [("100m", 1), (4, 4), (2.5, 2)])
def test_threads_follow_the_cpu_request(cpu, threads):
    config = {"resourcesPerWorker": {"CPU": cpu}}
    assert document(per_pod=2, scalingConfig=config).threads_per_worker == threads


def test_nothing_in_the_template_is_lost():
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [zone]}, {"matchFields": []}]}
    own = {
        "metadata": {"labels": {"team": "a"}, "annotations": {"linkerd.io/inject": "enabled"}},
        "spec": {
            "automountServiceAccountToken": True,
            "hostNetwork": True,
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"key": "spot"}],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            },
            "volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "1Gi"}}],
            "initContainers": [{"name": "fetch", "image": "curl"}],
            "containers": [
                {"name": "proxy", "image": "envoy"},
                {
                    "name": "trainer",
                    "command": ["conda", "run"],
                    "args": ["-n", "ml"],
                    "env": [{"name": "A", "value": "1"}],
                    "ports": [{"containerPort": 6006}],
                    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm/"}],
                },
            ],
        },
    }
    untouched = copy.deepcopy(own)
    config = {"useGpu": True, "labelSelector": {"pool": "!in(x, y)"}}
    pod = build(podTemplate=own, scalingConfig=config)

    assert own == untouched
    assert contains(pod, own)
    trainer = template.trainer(pod)
    assert trainer["args"] == ["-n", "ml", "python3", "/trainshed/job/agent.pyz"]
    assert not any(mount["name"] == "trainshed-shm" for mount in trainer["volumeMounts"])
    terms = next(iter(pod["spec"]["affinity"]["nodeAffinity"].values()))["nodeSelectorTerms"]
    pool = {"key": "pool", "operator": "NotIn", "values": ["x", "y"]}
    assert [pool in term["matchExpressions"] for term in terms] == [True, True]


def test_the_spec_wins_over_the_template():
    own = trainer_with(image="old", env=[{"name": "A", "value": "1"}, {"name": "B"}])
    own["spec"] |= {"restartPolicy": "Always", "nodeSelector": {"pool": "a"}}
    pod = build(
        podTemplate=own,
        env=[{"name": "A", "value": "2"}],
        scalingConfig={"labelSelector": {"pool": "b"}},
    )
    assert template.trainer(pod)["env"][:2] == [{"name": "A", "value": "2"}, {"name": "B"}]
    assert (pod["spec"]["restartPolicy"], pod["spec"]["nodeSelector"]) == ("Never", {"pool": "b"})


def test_pods_are_protected_from_scale_down_and_meshes():
    metadata = build()["metadata"]
    assert metadata["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
    opted_in = {"metadata": {"annotations": {"sidecar.istio.io/inject": "true"}}}
    assert "sidecar.istio.io/inject" not in build(podTemplate=opted_in)["metadata"]["labels"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"scalingConfig": {"resourcesPerWorker": {"gpu": 1}}}, "gpu is no resource"),
        ({"scalingConfig": {"resourcesPerWorker": {"CPU": 1, "cpu": 1}}}, "names cpu twice"),
        ({"scalingConfig": {"resourcesPerWorker": {GPU: "500m"}}}, "must be a whole number"),
        ({"scalingConfig": {"resourcesPerWorker": {"CPU": -1}}}, "must be a quantity"),
        ({"scalingConfig": {"resourcesPerWorker": {"CPU": "NaN"}}}, "must be a quantity"),
        ({"podTemplate": trainer_with(args=["train.py"])}, "args but no command"),
        ({"files": {"lib": "", "lib/net.py": ""}}, "both a file and a directory"),
        ({"files": {"/etc/passwd": ""}}, "must be a relative path"),
    ],
)
def test_mistakes_are_named(spec, words):
    with pytest.raises(InvalidJobError, match=words):
        document(**spec)


POD_KEYS = "spec metadata containers name trainer resources requests env labels affinity command"
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(POD_KEYS.split()),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(POD_KEYS.split()), inner, max_size=3)
    ),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(metadata=JUNK, spec=JUNK, trainer=JUNK)
def test_any_template_gives_a_pod_or_a_named_error(metadata, spec, trainer):
    fields = trainer if isinstance(trainer, dict) else {}
    for own in ({"metadata": metadata, "spec": spec}, trainer_with(**fields)):
        try:
            assert build(podTemplate=own)["kind"] == "Pod"
        except InvalidJobError as error:
            message = str(error)
            assert "spec.podTemplate" in message


def test_the_revision_changes_only_with_what_pods_are_made_from():
    def revision(keys=KEYS, **spec):
        return pod_revision.of(make_job(**spec), PodSettings(), keys).hash

    edited = {
        "scalingConfig": {"numWorkers": 3},
        "runConfig": {"failureConfig": {"maxFailures": 1}},
    }
    assert revision() == revision(abort=True, **edited)
    assert len({revision(), revision(image="other"), revision(Keys(b"new"))}) == 3


def test_an_edit_that_is_undone_reuses_a_config_map_only_if_that_has_the_operators_agent():
    def names(pods, *steps):
        for revision, agent in steps:
            pods = pod_set.revise(pods, revision, agent)
            yield pod_manifest.assets_name(make_job(status=Status(controller={"pods": pods})))

    first, edited, undone = names(PodSet(), ("a", "old"), ("b", "old"), ("a", "old"))
    assert first == undone != edited
    for pods in (PodSet(), PodSet(revision="a")):  # the release noted no agent
        steps = ("a", "old"), ("a", "new"), ("b", "new"), ("a", "new")
        before, upgraded, edited, undone = names(pods, *steps)
        assert before == upgraded
        assert len({before, edited, undone}) == 3


def test_the_image_is_pinned_by_the_first_start():
    status = Status(attempt=1, image="old default", workers_per_pod=1)
    assert pod_revision.of(make_job(status=status), PodSettings(), KEYS).image == "old default"


def test_a_claim_is_mounted_once_however_often_it_is_named():
    run = {"storagePath": "pvc://data/runs"}
    own = {"spec": {"volumes": [{"name": "mine", "persistentVolumeClaim": {"claimName": "data"}}]}}
    for pod_template, volume in (({}, "trainshed-storage"), (own, "mine")):
        pod = build(runConfig=run, podTemplate=pod_template)
        claims = [v["name"] for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v]
        assert claims == [volume]
        assert {"name": volume, "mountPath": "/trainshed/storage"} in template.trainer(pod)[
            "volumeMounts"
        ]
    assert document(runConfig=run).storage_path == "/trainshed/storage/runs"


def test_a_variable_can_build_on_the_templates():
    own = trainer_with(env=[{"name": "PATH", "value": "/a"}])
    pod = build(podTemplate=own, env=[{"name": "PATH", "value": "$(PATH):/b"}])
    paths = [item["value"] for item in template.trainer(pod)["env"] if item["name"] == "PATH"]
    assert paths == ["/a", "$(PATH):/b"]


def test_the_templates_gpus_must_suffice_for_its_workers():
    own = trainer_with(resources={"limits": {GPU: 1}})
    with pytest.raises(InvalidJobError, match="cannot be shared equally"):
        build(per_pod=2, podTemplate=own, scalingConfig={"useGpu": True})


@pytest.mark.parametrize(("drain", "own", "grace"), [(None, None, 120), (None, 5, 5), (45, 5, 45)])
def test_one_setting_governs_the_pods_grace_period_and_the_drain(drain, own, grace):
    options = {
        "runConfig": {"failureConfig": {"drainTimeoutS": drain}},
        "podTemplate": {"spec": {"terminationGracePeriodSeconds": own}},
    }
    assert build(**options)["spec"]["terminationGracePeriodSeconds"] == grace
    assert job_with(**options).spec.drain_timeout_s == grace


@pytest.mark.parametrize("host_network", [False, True])
@pytest.mark.parametrize(("first", "second"), [(0, 1), (0, None), (None, 1), (None, None)])
def test_a_pod_built_from_another_is_as_if_built_alone(host_network, first, second):
    job, settings = make_job(podTemplate={"spec": {"hostNetwork": host_network}}), PodSettings()
    model = pod_manifest.build(job, settings, first, "job-0-0")
    pod = pod_manifest.build_from(model, job, settings, second, "job-1-0")
    assert pod == pod_manifest.build(job, settings, second, "job-1-0")
    for kind in ("labels", "annotations"):  # as a queue does
        pod["metadata"][kind]["queue"] = "a"
    assert model == pod_manifest.build(job, settings, first, "job-0-0")


RUN_SH = {"run.sh": "#!/bin/bash\nset -e\ntorchrun --nnodes=1 --nproc_per_node=2 world.py\n"}


def command_job(command, **spec):
    return {"trainLoopPerWorker": None, "command": command, "files": RUN_SH, **spec}


@pytest.mark.parametrize(
    ("command", "scaling"),
    [
        (["./run.sh"], {}),
        (["accelerate", "launch", "--num_processes=2", "a.py"], {}),
        (["deepspeed", "a.py"], {"useGpu": True, "resourcesPerWorker": {"GPU": 2}}),
    ],
)
def test_a_job_with_no_size_whose_launcher_asks_for_several_is_refused(command, scaling):
    with pytest.raises(InvalidJobError, match=r"set scalingConfig\.numWorkers to 2,"):
        document(**command_job(command, scalingConfig=scaling))
    assert document(**command_job(command, scalingConfig=scaling | {"numWorkers": 1})).has_size


def test_a_job_that_has_run_with_no_size_still_gets_its_pods():
    """It may be one that the last release started."""
    options = command_job(["./run.sh"], scalingConfig={})
    job = make_job(status=Status(image="image", workers_per_pod=1, attempt=1), **options)
    assert (
        pod_layout.JOB_FILE in assets.config_map(job, PodSettings(), build(**options))["binaryData"]
    )


@pytest.mark.parametrize("script", ["deepspeed a.py", "torchrun --nproc_per_node ${N:-2} a.py"])
def test_a_launcher_that_may_ask_for_one_needs_no_size(script):
    assert not document(**command_job(["sh", "-c", script], scalingConfig={})).has_size


def test_a_job_that_has_started_with_no_size_goes_on():
    job = job_with(**command_job(["./run.sh"], scalingConfig={}))
    job.status.attempt = 1
    pod = pod_manifest.build(job, PodSettings(), 0, "job-0-0")
    assert pod_layout.JOB_FILE in assets.config_map(job, PodSettings(), pod)["binaryData"]
