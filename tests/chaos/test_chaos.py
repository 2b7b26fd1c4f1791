"""The real workload through seeded random faults must end with an undisturbed run's weights.

A job avoids each node that it has lost, and the sandbox has two. So the faults are spread over
several jobs, each of which loses one node.
"""

import collections
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from benchmarks.peers import launchers, steps, targets
from tests.e2e.cluster import cut_off, kubectl, merged, wait_until

JOBS = int(os.environ.get("CHAOS_JOBS", 2))
SEED = int(os.environ.get("CHAOS_SEED", 0))

# 100 for each job. A fault that needs a new pod costs ten times more to wait for than a kill.
FAULTS = {
    "kill": 62,
    "hang": 6,
    "kill_operator": 6,
    "kill_operator_and_worker": 6,
    "vanish": 6,
    "evict": 4,
    "evict_and_kill_operator": 2,
    "preempt": 2,
    "suspend": 3,
    "drain": 2,
    "cut": 1,
}
# 26 for each framework's program. It saves by itself, every ten steps.
FRAMEWORK_FAULTS = {
    "kill": 9,
    "kill_in_save": 6,
    "hang": 1,
    "kill_operator_and_worker": 1,
    "vanish": 2,
    "evict": 2,
    "preempt": 1,
    "suspend": 2,
    "drain": 1,
    "cut": 1,
}
# Runs the program. When the test asks, its next save stops halfway through a file.
WITH_FAULTY_SAVES = """
import os, runpy, time
import steplog, torch

def save(value, file, *args, save=torch.save, **kwargs):
    save(value, file, *args, **kwargs)
    if os.environ["RANK"] == "0" and (steplog.RUN_DIR / "hold-save").exists():
        if isinstance(file, str):
            os.truncate(file, os.path.getsize(file) // 2)
        (steplog.RUN_DIR / "hold-save").rename(steplog.RUN_DIR / "saving")
        while (steplog.RUN_DIR / "saving").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), 9)

torch.save = save
runpy.run_path("train.py", run_name="__main__")
"""
ANNOUNCED = ("evict", "evict_and_kill_operator", "preempt", "suspend", "drain")
RESCUED = ("kill", "vanish")  # of a framework's program: the other rank saves the last step
BUDGETS = {"kill": "worker", "hang": "worker", "kill_operator_and_worker": "worker"}
BUDGETS |= {"kill_in_save": "worker"}
BUDGETS |= dict.fromkeys({"vanish", "cut", *ANNOUNCED} - {"suspend"}, "preemption")


class Chaos:
    """Each fault strikes a job that is training, and returns once it trains again."""

    def __init__(self, job, operator, log, chance):
        self.job, self.operator, self.log, self.chance = job, operator, log, chance
        self.api, self.namespace = job.api, job.namespace

    def strike(self, fault, most_steps=25):
        self.log.wait_for_steps(self.chance.randint(2, most_steps))
        self.start = len(self.log.steps)
        return getattr(self, fault)()

    def restarted(self):
        return self.log.wait_for_restart(self.start)

    def signal_worker(self, number):
        os.kill(steps.find_pid(self.log.latest(self.chance.randrange(2))), number)

    def member(self):
        def members():
            slots = {
                pod["metadata"]["labels"]["trainshed.dev/slot"]: pod for pod in self.job.pods()
            }
            return [slots["0"], slots["1"]] if {"0", "1"} <= slots.keys() else None

        return self.chance.choice(wait_until(members, self.job.describe))

    def pod_path(self):
        return f"{self.namespace.core}/pods/{self.member()['metadata']['name']}"

    def kill(self):
        self.signal_worker(signal.SIGKILL)
        return self.restarted()

    def kill_in_save(self):
        (self.log.folder / "hold-save").touch()
        wait_until((saving := self.log.folder / "saving").exists, self.job.describe)
        saving.unlink()
        return self.restarted()

    def hang(self):
        self.signal_worker(signal.SIGSTOP)
        resumed = self.restarted()
        assert self.job.status["lastFailure"]["reason"] == "Hang"
        return resumed

    def kill_operator(self):
        self.operator.restart()

    def kill_operator_and_worker(self):
        self.signal_worker(signal.SIGKILL)
        time.sleep(self.chance.uniform(0, 0.2))  # not a wait: it picks a moment of the restart
        self.operator.restart()
        return self.restarted()

    def vanish(self):
        self.api.call("DELETE", self.pod_path(), gracePeriodSeconds=0)
        return self.restarted()

    def evict(self):
        self.post_eviction()
        return self.restarted()

    def evict_and_kill_operator(self):
        self.post_eviction()
        self.operator.restart()
        return self.restarted()

    def post_eviction(self):
        path = self.pod_path()
        name = path.rpartition("/")[2]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.api.call("POST", f"{path}/eviction", eviction)

    def preempt(self):
        node = self.member()["spec"]["nodeName"]
        cores = self.api.call("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"]["cpu"]
        urgent = {"name": "urgent", "image": "localhost/pause:1"}
        spec = {
            "priorityClassName": "system-cluster-critical",
            "nodeSelector": {"kubernetes.io/hostname": node},
            "containers": [urgent | {"resources": {"requests": {"cpu": cores}}}],
        }
        self.namespace.create("pods", "urgent", spec=spec)
        resumed = self.restarted()
        self.namespace.kubectl("delete", "pod", "urgent", "--grace-period=1")
        return resumed

    def drain(self):
        node = self.member()["spec"]["nodeName"]
        kubectl("drain", node, "--delete-emptydir-data")
        kubectl("uncordon", node)
        return self.restarted()

    def suspend(self):
        self.job.edit(suspend=True)
        self.job.wait(state="Suspended")
        self.job.edit(suspend=False)
        return self.restarted()

    def cut(self):
        with cut_off(self.member()["spec"]["nodeName"]):
            return self.restarted()


def schedule(counts, chance):
    """Shuffled, but a node is lost only once none must be emptied: the job needs the other."""
    faults = [fault for fault, count in counts.items() for _ in range(count)]
    chance.shuffle(faults)
    faults.remove("cut")
    last_emptying = max(i for i, fault in enumerate(faults) if fault in ("drain", "preempt"))
    faults.insert(chance.randint(last_emptying + 1, len(faults)), "cut")
    return faults


def undisturbed_weights(folder, script, last_step, **variables):
    folder.mkdir()
    variables |= launchers.environment(folder) | {"STEPS": str(last_step), "STEP_SECONDS": "0"}
    variables |= {"GLOO_SOCKET_IFNAME": "lo"} | launchers.NO_SAVES
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", script]
    subprocess.run(launch, env=os.environ | variables, cwd=folder, check=True)
    return (folder / "weights.sha").read_text()


def train_through(faults, manifest, script, jobs, operator, folder, seed, rescued=()):
    hang_timeout = {"runConfig": {"failureConfig": {"hangTimeoutS": 5}}}
    job = jobs.apply(merged(manifest, {"spec": hang_timeout}))
    chance, log = random.Random(seed), steps.StepLog(folder)
    chaos = Chaos(job, operator, log, chance)

    charged = collections.Counter()
    for number, fault in enumerate(schedule(faults, chance)):
        print(f"fault {number}: {fault}", flush=True)
        if resumed := chaos.strike(fault):
            redone = log.steps_redone(resumed)
            assert redone == 0 if fault in ANNOUNCED else redone <= 10, (fault, redone)
            assert fault not in rescued or redone <= targets.MOST_REDONE, job.describe()
        charged.update([BUDGETS[fault]] if fault in BUDGETS else [])
        failures = job.wait(state="Running")["failures"]
        assert collections.Counter(failures) == charged, job.describe()

    last_step = log.latest(0).number + 100
    (folder / "last-step").write_text(str(last_step))
    job.wait(state="Finished")
    expected = undisturbed_weights(folder.with_name("undisturbed"), script, last_step)
    assert (folder / "weights.sha").read_text() == expected
    print(f"{sum(faults.values())} faults, {last_step} steps, weights {expected[:12]}")


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("framework", targets.FRAMEWORKS)
def test_no_fault_changes_a_plain_programs_weights(jobs, operator, folder, framework):
    manifest = launchers.FrameworkJob(framework, "python faulty.py").manifest(folder)
    manifest["spec"]["files"]["faulty.py"] = WITH_FAULTY_SAVES
    script = launchers.WORKLOAD / f"train_{framework}.py"
    train_through(FRAMEWORK_FAULTS, manifest, script, jobs, operator, folder, SEED, RESCUED)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(SEED, SEED + JOBS))
def test_no_fault_changes_the_weights(jobs, operator, folder, seed):
    manifest = launchers.TrainJob(reporting=True).manifest(folder)
    train_through(FAULTS, manifest, launchers.SCRIPT, jobs, operator, folder, seed)
