"""A stall as a user meets it: in the status, an Event and `describe`, and as a failure's cause."""

import pathlib
import subprocess
import sys

SOURCE = """
import probe, torch, torch.distributed as dist

def load_batch():
    probe.wait("batch")

def main():
    group = dist.new_group()
    for step in range(10):
        if step == 5 and dist.get_rank() == 1:
            load_batch()
        dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()
    if dist.get_rank() == 0:
        probe.wait("never")
    dist.barrier()
"""


def test_a_stall_is_named_without_a_timeout_which_then_only_decides_the_restart(jobs):
    job = jobs.submit(code=SOURCE, workers=2, image=None, backendConfig={"framework": "torch"})
    status = job.wait(lambda status: "stall" in status, timeout=240)
    stall = status["stall"]
    assert (status["state"], status["reason"], stall["rank"]) == ("Running", "NoProgress", 1)
    assert stall["pod"] == job.pod_names()[1]
    assert "rank 0 waits in all_reduce of 1 float32 (call 6 of group 1)" in status["message"]
    job.wait_for_events("NoProgress")
    [event] = [event for event in job.events() if event["reason"] == "NoProgress"]
    command = [pathlib.Path(sys.executable).with_name("trainshed"), "describe", job.name]
    described = subprocess.check_output([*command, "-n", jobs.name], text=True)
    print(described, event["message"])
    for text in (f"{stall['message']}\n{stall['stack']}", event["message"], described):
        assert "rank 1 in pod" in text
        assert "in load_batch" in text

    jobs.signal("batch")
    job.wait(lambda status: "stall" not in status, reason="Running")
    job.edit(runConfig={"failureConfig": {"hangTimeoutS": 5}})
    status = job.wait(state="Errored")
    failure = status["lastFailure"]
    assert (failure["reason"], failure["rank"]) == ("Hang", 0)
    assert "while rank 1 waited in barrier" in failure["message"]
    assert not {"stall", "avoidedNodes"} & status.keys()
