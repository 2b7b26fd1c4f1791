"""All that there is to say of one job: `describe`, and the parts that `watch` shares."""

import datetime
import json
import shlex
from collections.abc import Sequence

from trainshed_client import text
from trainshed_client.job import Job
from trainshed_client.kube.api import Body
from trainshed_client.views import files, node_check, summary, time_use
from trainshed_operator.api import names
from trainshed_operator.api.status import Checkpoint

_MOST_PODS = 32
_MOST_PACKAGES = 8
_WELL = ("Running", "Completed")


def describe(job: Job, pods: Sequence[Body], now: datetime.datetime) -> list[str]:
    spec, status = job.raw_spec, job.status
    latest, best = status.checkpoint, status.best_checkpoint
    facts = {
        "Name": job.name,
        "Namespace": job.namespace,
        "State": summary.headline(job),
        "Program": shlex.join(spec.get("command", ())) or spec.get("trainLoopPerWorker"),
        "Runtime": runtime(job),
        "Image": status.image or spec.get("image"),
        "Code": code(job),
        "Installed": _some(status.packages or ()),
        "Workers": workers(job),
        "Time": times(job, now),
        "Failures": failures(job),
        "Goodput": goodput(job, now),
        "Progress": summary.progress(job),
        "Saved": saved(job),
        "Ends": estimated_end(job, now),
        "Standby": standby(job),
        "Run": status.run_path,
        **files.facts(job),
        "Checkpoint": checkpoint(latest, now),
        "Best": "" if best and latest and best.path == latest.path else checkpoint(best, now),
        "Returned": None if status.return_value is None else json.dumps(status.return_value),
    }
    sections = {
        "No progress": stall(job),
        "Failed first" if job.state == "Errored" else "Last failure": summary.failure(job),
        "Warnings": status.warnings or [],
        "Slow ranks": slow_ranks(job),
        "Where the time went": time_use.table(job, now),
        "Attempts": attempts(job, now),
        "Pods": pod_table(pods, now, _MOST_PODS),
        "Node check": node_check.lines(job, now),
        "Avoided nodes": text.columns((n.name, n.reason) for n in status.avoided_nodes or ()),
    }
    lines = text.columns(((f"{name}:", value) for name, value in facts.items() if value), gap=2)
    for title, body in sections.items():
        lines += ["", f"{title}:", *text.indented(body)] if body else []
    return lines + (["", *summary.how_to_rerun(job)] if job.state == "Errored" else [])


def stall(job: Job) -> list[str]:
    if not (told := job.status.stall):
        return []
    node = f" (node {told.node})" if told.node else ""
    return [f"{told.message}{node}", *(told.stack or "").splitlines()]


def runtime(job: Job) -> str:
    if taken := job.status.runtime:
        return f"{taken} (the default)" if taken.by_default else str(taken)
    return str(job.raw_spec.get("runtimeRef", {}).get("name", ""))


def code(job: Job) -> str:
    given = job.raw_spec.get("code", {})
    if git := given.get("git"):
        return f"{git['url']} at {job.status.commit or git.get('revision', 'HEAD')}"
    return f"snapshot {given['snapshot'][:12]}" if "snapshot" in given else ""


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_PACKAGES} more" if names[_MOST_PACKAGES:] else ""
    return ", ".join(names[:_MOST_PACKAGES]) + more


def workers(job: Job) -> str:
    scaling = job.raw_spec.get("scalingConfig", {})
    per_pod, spares = job.status.workers_per_pod or 1, scaling.get("sparePods")
    parts = [
        summary.workers(job),
        f"{per_pod} per pod" if per_pod > 1 else "",
        "on GPUs" if scaling.get("useGpu") else "",
        f"{job.status.spare_pods or 0} of {spares} spare pods ready" if spares else "",
    ]
    return ", ".join(filter(None, parts))


def times(job: Job, now: datetime.datetime) -> str:
    start, end = job.status.start_time, job.status.completion_time
    parts = [f"created {text.since(job.manifest['metadata'].get('creationTimestamp'), now)} ago"]
    if start:
        parts.append(
            f"ran for {text.since(start, end)}" if end else f"started {text.since(start, now)} ago"
        )
    if end:
        parts.append(f"ended {text.since(end, now)} ago")
    return ", ".join(parts)


def failures(job: Job) -> str:
    counts, limits = job.status.failures, job.raw_spec.get("runConfig", {}).get("failureConfig", {})
    budgets = (
        (counts.worker, "worker failure", "maxFailures"),
        (counts.preemption, "preemption", "maxPreemptionFailures"),
        (counts.controller, "failed start", "controllerFailureLimit"),
    )
    return ", ".join(
        text.counted(count, noun) + (f" ({field} {limits[field]})" if field in limits else "")
        for count, noun, field in budgets
        if count
    )


def goodput(job: Job, now: datetime.datetime) -> str:
    stored, recovery = job.status.goodput, job.status.recovery
    if stored is None or (ratio := stored.ratio(now)) is None:
        return ""
    if (job.status.reason or "").startswith("Entrypoint") and not job.status.reports:
        return ""  # the first release counted the time that went on looking for the program
    figures = stored.at(now)
    parts = [f"{ratio:.1%} of {text.duration(figures.elapsed_seconds)}"]
    if figures.lost_seconds >= 1:
        parts.append(f"{text.duration(figures.lost_seconds)} of work lost")
    if recovery and recovery.count:
        parts.append(f"{recovery.total_seconds / recovery.count:.1f}s to recover, on average")
    return ", ".join(parts)


def estimated_end(job: Job, now: datetime.datetime) -> str:
    if not (job.status.progress and (end := job.status.progress.estimated_end_time)):
        return ""
    return f"in about {summary.time_left(job, now)}, at {end.astimezone(now.tzinfo):%b %d %H:%M:%S}"


def saved(job: Job) -> str:
    if not (told := job.status.progress) or told.saved_step is None:
        return ""
    if told.durable_step == told.saved_step:
        return f"step {told.saved_step}, in storage"
    stored = "" if told.durable_step is None else f"; storage has step {told.durable_step}"
    return f"step {told.saved_step}, in the pods{stored}"


def standby(job: Job) -> str:
    if not (told := job.status.standby):
        return ""
    said = told.message or f"Restarts are {'warm' if told.ready else 'not warm yet'}"
    return said + (f" ({text.amount(told.memory_bytes)} held)" if told.memory_bytes else "")


def checkpoint(saved: Checkpoint | None, now: datetime.datetime) -> str:
    if saved is None:
        return ""
    age = f"{text.since(saved.time, now)} ago" if saved.time else ""
    step = "" if saved.step is None else f"step {saved.step}"
    notes = "; ".join(filter(None, [step, age, text.metrics(saved.metrics)]))
    return f"{saved.path} ({notes})" if notes else saved.path


def slow_ranks(job: Job) -> list[str]:
    rows = [
        (slow.rank, slow.node, f"{slow.percent_slower}%", slow.message)
        for slow in job.status.slow_ranks or ()
    ]
    return text.columns([("RANK", "NODE", "SLOWER BY", "MESSAGE"), *rows]) if rows else []


def attempts(job: Job, now: datetime.datetime) -> list[str]:
    """Times are in the zone of `now`."""
    rows: list[tuple[object, ...]] = []
    previous = None
    for one in job.status.history or []:
        if previous is not None and one.attempt > previous + 1:
            rows.append(("...", *[""] * 6))
        previous = one.attempt
        started = one.start_time.astimezone(now.tzinfo).strftime("%b %d %H:%M:%S")
        lasted = text.since(one.start_time, one.end_time or now)
        ended = one.reason or ("ended" if one.end_time else "not yet")
        source = (one.resumed_from or "-").removeprefix(f"{job.status.run_path}/")
        rows.append((one.attempt, one.workers, started, lasted, source, ended, one.message))
    table = [("ATTEMPT", "WORKERS", "STARTED", "LASTED", "RESUMED FROM", "ENDED", "MESSAGE"), *rows]
    if not any(one.resumed_from for one in job.status.history or []):
        table = [(*row[:4], *row[5:]) for row in table]
    return text.columns(table) if rows else []


def pod_table(pods: Sequence[Body], now: datetime.datetime, most: int) -> list[str]:
    """If there are more than `most`, those that are not well are the ones shown."""
    ordered = sorted(pods, key=lambda pod: (len(_slot(pod)), _slot(pod), pod["metadata"]["name"]))
    if len(ordered) > most:
        ordered.sort(key=lambda pod: _condition(pod)[0] in _WELL)
    rows, above = [], ""
    for pod in ordered[:most]:
        word, why = _condition(pod)
        status = f"{word}: {'as above' if why == above else why}" if why else word
        node = pod["spec"].get("nodeName", "-")
        age = text.since(pod["metadata"].get("creationTimestamp"), now)
        rows.append((pod["metadata"]["name"], _slot(pod), node, age, status))
        above = why
    lines = text.columns([("POD", "SLOT", "NODE", "AGE", "STATUS"), *rows]) if rows else []
    return lines + [f"and {len(ordered) - most} more"] * (len(ordered) > most)


def _slot(pod: Body) -> str:
    return str(pod["metadata"].get("labels", {}).get(names.SLOT_LABEL, "-"))


def _condition(pod: Body) -> tuple[str, str]:
    """A word as in `kubectl get pods`, and what the cluster says of a pod that waits."""
    status = pod.get("status", {})
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating", ""
    if status.get("reason"):
        return status["reason"], status.get("message", "")
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return condition.get("reason", "Pending"), condition.get("message", "")
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        state = container.get("state", {})
        if "waiting" in state:
            return state["waiting"].get("reason", "Pending"), state["waiting"].get("message", "")
        if "terminated" in state and container["name"] == names.TRAINER_CONTAINER:
            return state["terminated"].get("reason", "Terminated"), ""
    return status.get("phase", "Pending"), ""
