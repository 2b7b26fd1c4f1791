"""A job of four pods, one of which has a slow link. Only for the sandbox."""

import subprocess

from tests.e2e.cluster import wait_until

# It holds a pod back from the check until the test signals "go", or the pod's name.
_SET_UP = """
import os, time
while not {"go", os.environ["TRAINSHED_POD_NAME"]} & set(os.listdir("/shared")):
    time.sleep(0.02)
"""
_PROGRAM = """
import probe

def main():
    if probe.start() == 1 and probe.rank() == 1:
        probe.wait("fail")
        raise ValueError("the program's own")
    probe.wait("finish")
"""


def submit(namespace, name="job"):
    """Returns once all agents wait for `namespace.signal("go")`."""
    job = namespace.submit(
        name,
        code=_PROGRAM,
        workers=4,
        scalingConfig={"placementStrategy": "SPREAD"},
        dependencies={"setup": ["python3", "-c", _SET_UP]},
        # On a mounted claim, the set-up would come after the check.
        runConfig={"storagePath": "none", "failureConfig": {"checkNodes": True}},
    )
    wait_until(lambda: "status" in job.get())
    job.wait_for_message("Waiting to check the nodes")
    return job


def throttle(job, rate="100mbit"):
    """The name of the pod that can now send only so fast. It is not alone on its node."""
    nodes = job.nodes()
    pod = job.pod_names()[nodes.index(max(nodes, key=nodes.count))]
    shape = f"tc qdisc add dev eth0 root tbf rate {rate} burst 512kb latency 50ms"
    subprocess.run(
        ["nsenter", f"--target={agent_of(job, pod)}", "--net", *shape.split()], check=True
    )
    return pod


def agent_of(job, pod):
    def variables(pid):
        with open(f"/proc/{pid}/environ") as file:
            return file.read().split("\0")

    return next(pid for pid in job.agent_pids() if f"TRAINSHED_POD_NAME={pod}" in variables(pid))
