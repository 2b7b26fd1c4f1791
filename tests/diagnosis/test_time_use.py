"""Where a job's time went, against the program's own clock.

Each bound is made of times that the program or the test has taken, so a loaded machine widens it.
"""

import datetime
import itertools
import math
import pathlib
import statistics
import time

import pytest

from tests.agent.conftest import pods  # noqa: F401
from tests.cli.executable import trainshed
from tests.e2e.cluster import BARE_IMAGE, WORKLOAD_PATIENCE_S, wait_until
from trainshed_operator.api.status import Status

PROGRAM = (pathlib.Path(__file__).with_name("programs") / "paced.py").read_text()
STEP_S, KEPT, REPEATED, SAVE_EVERY = 0.2, 30, 7, 15
ROUNDING_S = 0.05
SHORTEST_WINDOW = 16  # of the steps that share a median


def spent(spans, *kinds):
    return sum(end - start for kind, start, end in spans if kind in kinds)


def longest_step(spans, fewest):
    """No median of so many steps exceeds it: each is counted between its sleep and the next."""
    steps = [(start, end) for kind, start, end in spans if kind == "step"]
    gaps = [after[0] - before[1] for before, after in zip(steps, steps[2:], strict=False)]
    gaps.append(math.inf)  # no sleep follows the last
    windows = itertools.combinations(range(len(gaps) + 1), 2)
    return max(
        statistics.median_high(gaps[i:j])
        for i, j in windows
        if j - i >= (fewest if i == 0 else SHORTEST_WINDOW)
    )


def submit(jobs, kind):
    is_light = kind == "report"
    return jobs.submit(
        code=PROGRAM,
        command=["python", "train.py", kind],
        image=BARE_IMAGE if is_light else None,
        workers=2 if is_light else 1,
        backendConfig={"framework": "none" if is_light else "torch"},
        runConfig={"storagePath": f"/shared/{jobs.name}", "failureConfig": {"maxFailures": 1}},
    )


def hear_of_step(job, attempt, count):
    """When the status was first seen to know of so many of that attempt's steps."""

    def knows(status):
        ledger = status["controller"].get("ledger", {})
        loops = ledger.get("loops")
        return loops and loops[-1]["attempt"] == attempt and ledger["count"] >= count

    job.wait(lambda status: "controller" in status and knows(status), timeout=WORKLOAD_PATIENCE_S)
    return time.time()


@pytest.mark.parametrize("kind", ["report", "torch_save", "transformers", "lightning"])
def test_the_parts_are_those_of_the_programs_own_clock(jobs, operator, kind):
    job = submit(jobs, kind)
    heard_first = hear_of_step(job, 1, 1)
    hear_of_step(job, 1, SAVE_EVERY + REPEATED)
    if kind == "report":
        operator.restart()
    jobs.signal("kill")
    heard_again = hear_of_step(job, 2, 1)
    status = Status.model_validate(job.wait(state="Finished"))
    parts = status.time_use.parts(status.goodput, status.completion_time)
    first, second = jobs.note("spans-1"), jobs.note("spans-2")
    print(parts, first, second)

    def assert_between(least, seconds, most):
        assert least - ROUNDING_S <= seconds <= most + ROUNDING_S

    created = datetime.datetime.fromisoformat(job.get()["metadata"]["creationTimestamp"])
    ended = status.completion_time.timestamp()
    assert sum(parts) == pytest.approx(ended - created.timestamp(), abs=ROUNDING_S)
    assert parts.slow_ranks == parts.no_steps_seen == parts.suspended == parts.unrecorded == 0

    step_s = max(longest_step(spans, SAVE_EVERY - 1) for spans in (first, second))
    assert_between(KEPT * STEP_S, parts.steps, (KEPT + REPEATED) * step_s - REPEATED * STEP_S)
    assert_between(REPEATED * STEP_S, parts.repeated, REPEATED * step_s)

    spans, killed = first[1:] + second[1:], first[-1][2]
    stepped, stepped_again = first[1][2], second[1][2]
    trained_s = killed - first[1][1] + ended - second[1][1]
    saves_s, evaluations_s = spent(spans, "save"), spent(spans, "evaluation")
    assert_between(saves_s, parts.saves, trained_s - spent(spans, "step") - evaluations_s)
    assert parts.shutdown <= ended - second[-1][2]

    # Late news and slow steps come out of the evaluations, and then out of what precedes a step.
    first_s = max(longest_step(spans, 4) for spans in (first, second))
    late_s = heard_first - stepped + heard_again - stepped_again
    left_s = evaluations_s - late_s - (KEPT + REPEATED) * (step_s - STEP_S)
    assert parts.other >= left_s - ROUNDING_S
    early_s = first_s + max(-left_s, 0)
    before_steps = created.timestamp() + parts.queueing + parts.start_up
    assert_between(stepped - early_s, before_steps, heard_first - STEP_S)
    launched = status.history[1].start_time.timestamp()
    assert_between(
        stepped_again - early_s - launched, parts.recovery, heard_again - killed - STEP_S
    )
    assert_between(STEP_S, status.recovery.total_seconds - parts.recovery, early_s)

    jobs.kubectl("delete", "pods", "--all")
    wait_until(lambda: not job.pods())
    described = trainshed("describe", "job", "-n", jobs.name).stdout
    rows = described.partition("Where the time went:\n")[2].partition("\n\n")[0].splitlines()
    shown = {name: seconds for name, seconds, _ in (row.strip().rsplit(None, 2) for row in rows)}
    assert (shown["Saves"], shown["Repeated work"]) == (
        f"{parts.saves:.1f}s",
        f"{parts.repeated:.1f}s",
    )


@pytest.mark.parametrize("is_evicted", [True, False], ids=["evicted", "suspended"])
def test_a_drain_repeats_nothing_and_its_save_is_not_missed(jobs, is_evicted):
    jobs.signal("drain")
    job = submit(jobs, "report")
    hear_of_step(job, 1, SAVE_EVERY - 1)
    training = job.pod_names()  # an evicted pod's replacement comes during the drain
    if is_evicted:
        jobs.kubectl("delete", "pod", training[1], "--wait=false")
    else:
        job.edit(suspend=True)
    job.wait(lambda status: status.get("drain"))
    wait_until(lambda: all("draining:" in job.logs(pod) for pod in training), job.logs)
    jobs.signal("draining")
    if not is_evicted:
        job.wait(state="Suspended")
        job.edit(suspend=False)
    status = Status.model_validate(job.wait(state="Finished", attempt=2))
    parts = status.time_use.parts(status.goodput, status.completion_time)
    print(parts)
    assert (parts.repeated, parts.no_steps_seen) == (0, 0)
    assert (parts.recovery > 0, parts.suspended > 0) == (is_evicted, not is_evicted)
    assert parts.steps >= KEPT * STEP_S - ROUNDING_S
    saving = spent(jobs.note("spans-2") + ([] if is_evicted else jobs.note("spans-1")), "save")
    assert parts.saves >= saving - ROUNDING_S


WRITERS = """
    import io, pickle, helpers, safetensors.torch, torch
    import torch.distributed.checkpoint as dcp
    from lightning.fabric.plugins import TorchCheckpointIO
    from trainshed.ipc import steps

    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, state, timed = torch.optim.SGD([weight]), {"weight": weight.detach()}, []
    for name, write in {
        "torch": lambda: torch.save(state, "a"),
        "buffer": lambda: torch.save(state, io.BytesIO()),
        "pickle": lambda: pickle.dumps([state, torch.save, dcp.save]),
        "safetensors": lambda: safetensors.torch.save_file(state, "b"),
        "dcp": lambda: dcp.save(state, checkpoint_id="c"),
        "async": lambda: dcp.async_save(state, checkpoint_id="d").result(),
        "fabric": lambda: TorchCheckpointIO().save_checkpoint(state, "e"),
    }.items():
        optimizer.step()
        before = steps._snapshot().saves
        write()
        timed += [name] * (steps._snapshot().saves != before)
    helpers.put("timed", timed)
"""


async def test_each_way_of_writing_tensors_to_a_file_is_a_save(pods):  # noqa: F811
    group = await pods.script(WRITERS)
    [state] = await group.run()
    assert state.succeeded, group.logs()
    assert await group.get("timed") == ["torch", "safetensors", "dcp", "async", "fabric"]
    assert state.steps.saves.seconds > 0


COMPILED = """
    import warnings, torch

    def keep(tensor, path: str):
        torch.save(tensor, path)
        return tensor + 1

    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, compiled = torch.optim.SGD([weight]), torch.compile(keep, backend="eager")
    torch.jit.script(keep)(weight.detach(), "scripted")
    warnings.simplefilter("error")
    for _ in range(3):
        optimizer.step()
        compiled(weight.detach(), "compiled")
    assert torch.load("compiled") == torch.load("scripted", weights_only=False) == 1
"""


async def test_code_that_saves_can_still_be_scripted_and_compiled(pods):  # noqa: F811
    group = await pods.script(COMPILED)
    [state] = await group.run()
    assert state.succeeded, group.logs()
