"""A job keeps its size and its meaning, or a note gives the numbers, or it is refused."""

import pytest

from tests.e2e.cluster import merged
from tests.unit.client.convert.test_convert import GPUS, converted, pytorch_job, sample

KUEUE = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "gpus"}}}
INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def job_and_notes(*objects):
    result = converted(*objects)
    assert result.errors == []
    return result.objects[0], "\n".join(map(str, result.notes))


def spec_and_notes(*objects):
    ours, notes = job_and_notes(*objects)
    return ours["spec"], notes


def with_master(theirs, **container):
    roles = theirs["spec"]["pytorchReplicaSpecs"]
    (worker,) = roles["Worker"]["template"]["spec"]["containers"]
    template = {"spec": {"containers": [worker | container]}}
    roles["Master"] = roles["Worker"] | {"replicas": 1, "template": template}
    return theirs


def train_job(command, runtime=None, **trainer):
    theirs, its_runtime = sample("kubeflow-train-job")
    theirs["spec"] = {
        "runtimeRef": theirs["spec"]["runtimeRef"],
        "trainer": {"numNodes": 3, "command": command, **trainer},
    }
    its_runtime["spec"] |= runtime or {}
    return theirs, its_runtime


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


@pytest.mark.parametrize(
    ("least", "most", "size", "words"),
    [
        (1, 64, {"minWorkers": 8, "maxWorkers": 16}, "up to 512 workers in 64 pods with 512 GPUs"),
        (4, 64, {"numWorkers": 32}, "replicas (2) is outside its range, so the job has 32 workers"),
        (1, 1, {"numWorkers": 8}, "so the job has 8 workers in 1 pod with 8 GPUs"),
    ],
)
def test_an_elastic_job_asks_for_no_more_than_its_replicas(least, most, size, words):
    policy = {"elasticPolicy": {"minReplicas": least, "maxReplicas": most}}
    spec, notes = spec_and_notes(pytorch_job(["torchrun", "a.py"], policy, resources=GPUS))
    assert spec["scalingConfig"] == size | {"workersPerPod": 8, "useGpu": True}
    assert words in notes


@pytest.mark.parametrize(
    ("line", "ours", "per_pod", "words"),
    [
        (
            "cd x && torchrun --nnodes=4 \\\n --nproc_per_node 2 --node_rank 0 a.py --nnodes=4",
            "cd x && torchrun \\\n --nproc_per_node 2 a.py --nnodes=4",
            2,
            "asked for 4 machines, and all pods now train together: the job has 4 workers in 2",
        ),
        ("torchrun --standalone a.py", "torchrun a.py", 8, "asked for 1 machine"),
        (
            "torchrun --rdzv_endpoint=$PET_RDZV_ENDPOINT --master_addr a-worker-0 a.py",
            "torchrun a.py",
            8,
            "--rdzv_endpoint",
        ),
        ("N=4; torchrun --nproc_per_node=$N a.py", None, 4, "runs once in each pod"),
        ("torchrun --nproc_per_node=$EACH a.py", None, 2, "runs once in each pod"),
        ("torchrun --nproc_per_node=$(nproc --all) a.py", None, 8, "so 8 is assumed"),
        ("accelerate launch --num_machines 2 --num_processes 8 a.py", None, 4, "once in each pod"),
        ("deepspeed --num_gpus 4 a.py", None, 4, "deepspeed asked for 1 machine"),
        ("pip install deepspeed torch; python a.py", None, 1, "2 workers in 2 pods with 16 GPUs"),
        (
            "WORLD_SIZE=$((WORLD_SIZE * 8)); torchrun a.py $WORLD_SIZE",
            "WORLD_SIZE=$((NNODES * 8)); torchrun a.py $WORLD_SIZE",
            8,
            "$WORLD_SIZE is now $NNODES",
        ),
        ("python a.py ${HOSTNAME##*-}", "python a.py ${NODE_RANK}", 1, "is now ${NODE_RANK}"),
        ("echo $HOSTNAME; python a.py /out/a-worker-1 >a-worker-0.log", None, 1, "counts as"),
    ],
)
def test_a_shell_line(line, ours, per_pod, words):
    theirs = pytorch_job(["sh", "-c", line], resources=GPUS, env=[{"name": "EACH", "value": "2"}])
    spec, notes = spec_and_notes(theirs)
    assert spec["command"] == ["sh", "-c", ours or line]
    assert spec["scalingConfig"].get("workersPerPod", 1) == per_pod
    assert words in notes


@pytest.mark.parametrize("wrapper", [[], ["nsys", "profile"]])
def test_a_launcher_that_names_its_machines_keeps_an_elastic_job_from_shrinking(wrapper):
    policy = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 64}}
    spec, notes = spec_and_notes(pytorch_job([*wrapper, "torchrun", "--nnodes=2", "a.py"], policy))
    assert spec["scalingConfig"] == {"numWorkers": 2}
    assert "would not train in 1 pod, so the job needs 2" in notes


def test_a_launcher_out_of_sight_still_starts_a_process_for_each_gpu():
    spec, _ = spec_and_notes(pytorch_job(["bash", "run.sh"], resources=GPUS))
    assert spec["env"] == [{"name": "PET_NPROC_PER_NODE", "value": "8"}]


def test_the_old_launcher_stays_under_a_shell_since_it_passes_the_local_rank():
    words = ["python", "-m", "torch.distributed.launch", "a.py"]
    spec, _ = spec_and_notes(pytorch_job([*words, "$(RANK)"]))
    assert spec["command"][2] == f'exec {" ".join(words)} "${{NODE_RANK}}"'


def test_rank_0s_host_name_and_a_pods_index_become_our_variables():
    env = [
        from_field("ME", INDEX),
        {"name": "STORE", "value": "tagger-node-0-0.tagger:1234"},
        {"name": "MASTER_ADDR", "value": "tagger-node-0-0.tagger"},
    ]
    words = ["python", "a.py", "$(ME)", "tcp://tagger-node-0-0.tagger.team.svc.cluster.local:99"]
    spec, notes = spec_and_notes(*train_job(words, env=env))
    assert spec["command"][2] == (
        'exec env ME="${NODE_RANK}" STORE="${MASTER_ADDR}":1234'
        ' python a.py "${NODE_RANK}" tcp://"${MASTER_ADDR}":99'
    )
    assert [variable["name"] for variable in spec["env"]] == ["LEVEL", "TEAM"]
    assert 'MASTER_ADDR ("tagger-node-0-0.tagger") is left out' in notes


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("python a.py --rank $((${HOSTNAME##*-} + 1))", "reads its pod's name"),
        ("python a.py --rank $(hostname | awk -F- '{print $NF}')", "reads its pod's name"),
        ('if [ "$POD" = a-master-0 ]; then python a.py; fi', "reads its pod's name"),
        ("python -c 'print(socket.gethostname().split())'", "reads its pod's name"),
        ("python a.py --peer a-worker-1:80", 'dials "a-worker-1"'),
        ("for i in 0 1; do ping ${JOB}-worker-$i; done", "dials"),
        ("python a.py $PET_RDZV_ID", "$PET_RDZV_ID, which is not set here"),
    ],
)
def test_what_depends_on_kubeflows_pod_names_is_refused(line, words):
    theirs = pytorch_job(["sh", "-c", line], env=[from_field("POD", "metadata.name")])
    (error,) = converted(with_master(theirs)).errors
    assert words in error


def test_an_init_container_that_waits_for_the_master_is_refused():
    waiting = {"name": "wait", "image": "i", "command": ["nslookup", "a-master-0"]}
    theirs = pytorch_job(["python", "a.py"])
    theirs = with_master(theirs)
    theirs["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] = [
        waiting
    ]
    (error,) = converted(theirs).errors
    assert '"wait" dials "a-master-0"' in error


def test_a_master_that_differs_is_described_with_both_values():
    theirs = pytorch_job(["python", "a.py"], resources=GPUS, args=["--follow"])
    _, notes = spec_and_notes(with_master(theirs, resources={}, args=["--lead"]))
    assert "the job's GPUs go from 16 to 24" in notes
    assert '(["--follow"], not ["--lead"])' in notes


def test_kubeflows_exit_code_policy_retries_only_signals():
    policy = {"pytorchReplicaSpecs": {"Worker": {"restartPolicy": "ExitCode"}}}
    spec, _ = spec_and_notes(pytorch_job(["python", "a.py"], policy))
    codes = {"containerName": "trainer", "operator": "In", "values": list(range(1, 128))}
    assert spec["podFailurePolicy"] == {"rules": [{"action": "FailJob", "onExitCodes": codes}]}
    assert spec["runConfig"] == {"failureConfig": {"maxFailures": -1}}


def test_a_runtimes_job_gives_its_limit_and_its_rules():
    theirs, runtime = train_job(["torchrun", "a.py"])
    del runtime["spec"]["template"]["spec"]["failurePolicy"]
    assert spec_and_notes(theirs, runtime)[0]["runConfig"] == {"failureConfig": {"maxFailures": 6}}

    codes = {"containerName": "node", "operator": "NotIn", "values": [42]}
    disruption = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    batch = runtime["spec"]["template"]["spec"]["replicatedJobs"][1]["template"]["spec"]
    batch["podFailurePolicy"] = {"rules": [disruption, {"action": "FailJob", "onExitCodes": codes}]}
    batch["backoffLimit"] = 1
    batch["template"]["spec"]["initContainers"] = [{"name": "fetch", "image": "i"}]
    spec, notes = spec_and_notes(theirs, runtime)
    assert spec["runConfig"] == {"failureConfig": {"maxFailures": 1, "maxStartFailures": 1}}
    (rule,) = spec["podFailurePolicy"]["rules"]
    assert rule == {"action": "FailJob", "onExitCodes": codes | {"containerName": "trainer"}}
    assert "rules[0]: not carried over: a disruption" in notes


def test_a_job_keeps_its_runtimes_gpus_when_it_names_only_memory():
    theirs, runtime = train_job(
        ["torchrun", "a.py"], resourcesPerNode={"limits": {"memory": "1Gi"}}
    )
    batch = runtime["spec"]["template"]["spec"]["replicatedJobs"][1]["template"]["spec"]
    batch["template"]["spec"]["containers"][0]["resources"] = GPUS
    spec, _ = spec_and_notes(theirs, runtime)
    assert spec["scalingConfig"] == {"numWorkers": 24, "workersPerPod": 8, "useGpu": True}


@pytest.mark.parametrize(
    ("policy", "workers", "export"),
    [("jax", 3, 'JAX_PROCESS_ID="${NODE_RANK}"'), ("xgboost", 24, 'NUM_WORKER="${WORLD_SIZE}"')],
)
def test_other_frameworks_get_the_variables_of_their_policy(policy, workers, export):
    runtime = {"mlPolicy": {policy: {}}}
    spec, _ = spec_and_notes(*train_job(["python", "a.py"], runtime, resourcesPerNode=GPUS))
    assert spec["scalingConfig"]["numWorkers"] == workers
    assert export in spec["command"][2]


def test_a_command_that_kubeflow_would_complete_is_refused():
    (error,) = converted(*train_job(["tune", "run"])).errors
    assert "adds a recipe" in error


def test_a_job_that_kueue_would_have_resumed_is_not_left_suspended():
    theirs = pytorch_job(["python", "a.py"], {"runPolicy": {"suspend": True}})
    assert spec_and_notes(theirs)[0]["suspend"] is True
    assert "suspend" not in spec_and_notes(merged(theirs, KUEUE))[0]


def test_each_kind_stays_in_its_volcano_queue():
    queue = {"scheduling.volcano.sh/queue-name": "q"}
    policy = {"runPolicy": {"schedulingPolicy": {"queue": "q"}}}
    labels = {"volcano.sh/queue-name": "q", "ray.io/priority-class-name": "high"}
    train, runtime = train_job(["torchrun", "a.py"], {"podGroupPolicy": {"volcano": {}}})
    runtime["spec"]["template"]["metadata"] = {"annotations": queue}
    for objects in (
        [pytorch_job(["python", "a.py"], policy)],
        [train, runtime],
        [merged(sample("ray-job")[0], {"metadata": {"labels": labels}})],
    ):
        ours, _ = job_and_notes(*objects)
        pod = ours["spec"]["podTemplate"]["spec"]
        assert (ours["metadata"]["annotations"], pod["schedulerName"]) == (queue, "volcano")
        assert "labels" not in ours["metadata"]
    assert pod["priorityClassName"] == "high"


def test_images_that_cannot_run_here_are_named():
    theirs, _ = sample("ray-job")
    group = theirs["spec"]["rayClusterSpec"]["workerGroupSpecs"][1]
    group["template"]["spec"]["containers"][0]["image"] = "rayproject/ray-ml:2.46.0-py39"
    _, notes = spec_and_notes(theirs)
    assert "Ray 2.46 is too old" in notes
    assert "a Python older than 3.10" in notes


@pytest.mark.parametrize(
    ("change", "workers", "words"),
    [
        ({}, 4, "8 worker pods and 4 GPUs in all. The group that trains gives 2 pods and 4 GPUs"),
        ({"minReplicas": 3}, 6, "6 workers in 3 pods with 6 GPUs"),
        ({"replicas": 9}, 8, "8 workers in 4 pods with 8 GPUs"),
        ({"replicas": 0}, 2, "0 GPUs in all. The group that trains gives 1 pod and 2 GPUs"),
    ],
)
def test_a_ray_group_has_the_size_that_kuberay_gives_it(change, workers, words):
    theirs, _ = sample("ray-job")
    theirs["spec"]["rayClusterSpec"]["workerGroupSpecs"][1] |= change
    spec, notes = spec_and_notes(theirs)
    assert spec["scalingConfig"]["numWorkers"] == workers
    assert words in notes


@pytest.mark.parametrize(
    ("asked", "workers", "words"),
    [
        ("2", 2, "the script needs 1 of the cluster's 2"),
        ("6", 4, "wins over the script's 6"),
        ("args.workers", 4, "wins over the script's ScalingConfig"),
    ],
)
def test_a_ray_script_in_the_input_gives_the_size_where_the_cluster_has_room(asked, workers, words):
    theirs, code = sample("ray-job")
    code["data"]["tag.py"] = f"ray.data.range(8)\nray.train.ScalingConfig(num_workers={asked})"
    spec, notes = spec_and_notes(theirs, code)
    assert (spec["scalingConfig"]["numWorkers"], spec["startRay"]) == (workers, True)
    assert words in notes


def test_amd_gpus_count_as_gpus():
    theirs = pytorch_job(["torchrun", "a.py"], resources={"limits": {"amd.com/gpu": 4}})
    spec, _ = spec_and_notes(theirs)
    assert spec["scalingConfig"] == {"numWorkers": 8, "workersPerPod": 4, "useGpu": True}


def test_an_elastic_job_under_kueue_converts_only_if_the_operator_would_take_it():
    policy = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 2}}
    theirs = merged(pytorch_job(["torchrun", "a.py"], policy), KUEUE)
    assert spec_and_notes(theirs)[0]["scalingConfig"] == {"minWorkers": 1, "maxWorkers": 2}
    theirs["metadata"] |= {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    (error,) = converted(theirs).errors
    assert "podset-preferred-topology" in error


def test_a_variable_that_is_made_of_a_rank_still_differs_between_pods():
    env = [from_field("NODE_RANK", INDEX), {"name": "OUT", "value": "/out/$(NODE_RANK)"}]
    spec, _ = spec_and_notes(*train_job(["python", "a.py"], env=env))
    assert "OUT" not in [variable["name"] for variable in spec.get("env", ())]
    assert 'env OUT=/out/"${NODE_RANK}" python a.py' in spec["command"][-1]


def test_the_requests_that_a_pod_gets_by_default_are_told():
    _, notes = spec_and_notes(pytorch_job(["torchrun", "a.py"], resources=GPUS))
    assert "names no cpu, so each pod now requests 16," in notes
    assert "names no memory, so each pod now requests 64Gi," in notes
    sized = {"limits": GPUS["limits"] | {"cpu": 4}, "requests": {"memory": "1Gi"}}
    assert "names no" not in spec_and_notes(pytorch_job(["torchrun", "a.py"], resources=sized))[1]
