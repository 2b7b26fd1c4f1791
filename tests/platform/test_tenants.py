"""One tenant's agents, pods and specs harm no other job."""

import base64
import json
import os
import pathlib
import random
import time

import pytest

from tests.e2e.cluster import JOBS, WAITER, Job, KubectlError, wait_until
from trainshed.protocol import pacing
from trainshed_operator.api import limits
from trainshed_operator.workers.agents import rate_limit

STAND_IN = (pathlib.Path(__file__).parent / "stand_in_agent.py").read_text()
COMPLAINTS = {
    "garbage": "a message is not JSON",
    "unsigned": "does not hold this job's key",
    "oversized": f"over the limit of {pacing.MAX_STATE_BYTES}",
    "nested": "a message is not JSON",
    "malformed": "a state is malformed",
    "drip": "took more than 10 s to arrive",
    "flap": "over the limit of 10 a second",
    "flood": "over the limit of 10 a second",
    "warnings": "over the limit of 10 a second",
}
FAILS_ONCE = """
import probe

def main():
    if probe.start() == 1 and probe.rank() == 1:
        raise ValueError("bad batch")
    import trainshed
    trainshed.barrier()
"""
INTRUDER = """
import asyncio, pathlib, probe
from trainshed.protocol import framing, stream

async def try_role(target, role):
    key = pathlib.Path("/trainshed/key/key").read_bytes()
    try:
        link = await stream.dial(target["ip"], 7747, key=key, pod=target["pod"], role=role)
    except framing.AuthenticationError:
        return "refused"
    link.send({"verb": "exit", "attempt": 9})
    return "admitted"

def main(target):
    roles = (framing.Role.OPERATOR, framing.Role.PEER, framing.Role.TUNNEL)
    return [asyncio.run(try_role(target, role)) for role in roles]
"""


def submit_stand_in(jobs, vice):
    trainer = {"name": "trainer", "command": ["python3", "-c", STAND_IN, vice]}
    return jobs.submit(vice, podTemplate={"spec": {"containers": [trainer]}})


def usage(operator):
    """CPU seconds, and resident bytes."""
    fields = (
        pathlib.Path(f"/proc/{operator.process.pid}/stat").read_text().rpartition(")")[2].split()
    )
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")


def cost(operator, names):
    """Each job's resource version, its Events and its lines in the operator's log."""
    log = operator.log.read_text()
    return {
        name: (job.get()["metadata"]["resourceVersion"], len(job.events()), log.count(f"/{name} "))
        for name, job in names.items()
    }


@pytest.mark.timeout(600)
def test_misbehaving_agents_are_named_and_a_healthy_job_recovers_beside_them(jobs, operator):
    _, memory_before = usage(operator)
    bad = {vice: submit_stand_in(jobs, vice) for vice in COMPLAINTS}
    for vice, job in bad.items():
        assert job.wait_for_message(COMPLAINTS[vice])["state"] == "Running"

    before, (cpu_before, _), began = cost(operator, bad), usage(operator), time.monotonic()
    allowed = {"failureConfig": {"maxFailures": 1}}
    status = jobs.submit(code=FAILS_ONCE, workers=2, runConfig=allowed).wait(state="Finished")
    assert (status["attempt"], status["lastFailure"]["rank"]) == (2, 1)

    # Long enough for a complaint to lapse, were it not renewed.
    wait_until(lambda: time.monotonic() - began > rate_limit.VIOLATION_LIFETIME_S)
    cpu, memory = usage(operator)
    assert cost(operator, bad) == before
    assert cpu - cpu_before < (time.monotonic() - began) / 4
    assert memory - memory_before < 64 << 20
    series = [line for line in operator.get("/metrics").text.splitlines() if '"flood"' in line]
    assert 0 < len(series) < 100
    assert len(operator.log.read_text().splitlines()) < 15 * len(bad)

    for job in bad.values():
        job.edit(abort=True)
    for job in bad.values():
        job.wait(state="Aborted")


def test_foul_text_from_an_agent_is_made_fit_for_the_status(jobs):
    status = submit_stand_in(jobs, "foul").wait(state="Errored")
    assert status["lastFailure"]["reason"] == "Failed"
    assert status["returnValue"] == ["NaN", "\ufffd?"]
    text = json.dumps(status, ensure_ascii=False)
    assert len(text) < 20_000
    assert "\\u0000" not in text
    assert "\\u001b" not in text


def test_another_jobs_pod_cannot_reach_an_agent_with_its_own_key(jobs):
    victim = jobs.submit("victim", code=WAITER)
    victim.wait(state="Running")
    (pod,) = victim.pods()
    target = {"ip": pod["status"]["podIP"], "pod": pod["metadata"]["name"]}
    intruder = jobs.submit("intruder", code=INTRUDER, trainLoopConfig=target)
    assert intruder.wait(state="Finished")["returnValue"] == ["refused"] * 3
    jobs.signal("finish")
    assert victim.wait(state="Finished")["attempt"] == 1


def create(jobs, name, **spec):
    """Not by a client-side apply, whose annotation has a lower limit."""
    jobs.kubectl("create", "-f", "-", stdin=jobs.manifest(name, **spec))
    return Job(jobs, name)


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        ({"workers": limits.MAX_PODS + 1}, limits.MAX_PODS),
        ({"workers": limits.MAX_WORKERS + 1}, limits.MAX_WORKERS),
        ({"files": {"big": "x" * limits.MAX_FILES_BYTES}}, limits.MAX_FILES_BYTES),
        ({"files": {f"{number}": "" for number in range(limits.MAX_FILES)}}, limits.MAX_FILES),
    ],
)
def test_the_api_server_refuses_a_job_over_a_limit_and_names_it(namespace, spec, limit):
    with pytest.raises(KubectlError, match=rf"(at most|equal to) {limit}\b"):
        create(namespace, "job", **spec)


def test_the_operator_refuses_the_rest_before_it_makes_a_pod(jobs):
    noise = base64.b85encode(random.Random(0).randbytes(780 << 10)).decode()
    cases = {
        "wide": ({"files": {"a": "é" * (600 << 10)}}, limits.MAX_FILES_BYTES),
        "noise": ({"files": {"a": noise}}, limits.MAX_COMPRESSED_BYTES),
        "config": ({"trainLoopConfig": {"a": "x" * 300_000}}, limits.MAX_TRAIN_LOOP_CONFIG_BYTES),
        "env": ({"env": [{"name": "A", "value": "x" * 140_000}]}, limits.MAX_POD_BYTES),
    }
    for name, (spec, limit) in cases.items():
        text = json.dumps(jobs.manifest(name, **spec), ensure_ascii=False)
        jobs.kubectl("create", "-f", "-", stdin=text)
        job = Job(jobs, name)
        assert f"the limit is {limit}:" in job.wait(state="Errored")["message"]
        assert job.pods() == []


def test_a_job_just_under_the_limits_runs(jobs):
    code = "import os\ndef main(config): return [len(os.listdir('data')), len(config['a'])]"
    count = limits.MAX_FILES - 2
    files = {f"data/{n}": f"line {n:04}\n" * 52 for n in range(count)}
    job = create(jobs, "job", code=code, files=files, trainLoopConfig={"a": "x" * 130_000})
    assert job.wait(state="Finished")["returnValue"] == [count, 130_000]


def test_a_spec_nested_as_deep_as_the_api_server_allows_blinds_nobody(jobs, operator):
    depth = limits.STORED_DEPTH - 10
    text = json.dumps(jobs.manifest("deep", trainLoopConfig={"a": "DEEP"}))
    response = jobs.api.session.post(
        f"{jobs.api.server}{JOBS}/namespaces/{jobs.name}/trainjobs",
        data=text.replace('"DEEP"', "[" * depth + "]" * depth),
        headers={"Content-Type": "application/json"},
    )
    assert response.ok, response.text[:500]
    try:
        # Through kubectl: this process could not read such JSON.
        jobs.kubectl("wait", "tj/deep", "--for=condition=Failed", "--timeout=60s")
        message = jobs.kubectl("get", "tj/deep", "-o", "jsonpath={.status.message}")
        assert f"trainLoopConfig: it is nested more than {limits.MAX_DEPTH} levels" in message
        operator.stop()
        operator.start()  # a list brings it too
        jobs.submit().wait(state="Finished")
    finally:
        jobs.kubectl("delete", "tj/deep")
