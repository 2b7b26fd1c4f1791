"""Trains a framework's program through real kills and freezes, and prints how each case went.

It stands in for the agents, and forks the ranks of each attempt, which so import nothing.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import pathlib
import signal
import socket
import sys
import threading
import traceback

from trainshed.integrations import patches
from trainshed.ipc import channel, steps
from trainshed.ipc.packets import Kind
from trainshed.launchers import world
from trainshed.protocol import job as layout
from trainshed.protocol.messages import Assignment
from trainshed.runtime import attempt_config

patches.install()


@dataclasses.dataclass(frozen=True)
class Fault:
    place: str
    step: int
    ranks: tuple = (1,)
    how: str = "kill"  # or "freeze", which blocks the others as NCCL would, or "raise"


_fault = _log = None


def at(place, step):
    """`step` is the one under way, or the one that is being followed up."""
    rank = int(os.environ["RANK"])
    if place == "forward":
        note(trained=step)
    if _fault and (_fault.place, _fault.step) == (place, step) and rank in _fault.ranks:
        if _fault.how == "raise":
            raise ValueError("a bad batch")
        os.kill(os.getpid(), signal.SIGKILL if _fault.how == "kill" else signal.SIGSTOP)


def note(**fields):
    with open(_log, "a") as log:
        log.write(json.dumps(fields | {"rank": int(os.environ["RANK"])}) + "\n")


def digest(tensors):
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in tensors.values())).hexdigest()


def _rank(train, config, port, order):
    file = pathlib.Path(config.kept_dir).parent / f"config-{config.assignment.first_rank}"
    file.write_bytes(config.encode())
    os.environ |= world.Place(config, port).pod_variables() | world.worker_variables(config, 0)
    os.environ |= {attempt_config.FILE_VARIABLE: str(file), world.PORT_VARIABLE: str(port)}
    os.environ |= {layout.POD_IP_VARIABLE: "127.0.0.1", layout.POD_NAME_VARIABLE: file.name}
    attempt_config.current.cache_clear()
    os.chdir(config.kept_dir)
    over = threading.Event()

    def send(kind, fields=None):
        if kind is Kind.RESCUE and fields["stage"] == "over":
            note(outcome=fields.get("outcome"))
            over.set()

    def obey():
        os.read(order, 1)
        if handler := channel.handlers.get(Kind.RESCUE):
            handler(None)
            over.wait()
        os._exit(1)

    channel.send = send
    threading.Thread(target=obey, daemon=True).start()
    result = train()
    note(result=result, warnings=steps._this.warnings)


def _attempt(train, directory, size, number, fault):
    global _fault, _log
    _fault, _log = fault, directory / f"log-{number}"
    _log.touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = layout.Job(name="job", namespace="default", uid="1", command=["python"], run_name="run")
    (order, give), pids = os.pipe(), []
    for rank in range(size):
        assignment = Assignment(
            world_size=size,
            pod_count=size,
            pod_rank=rank,
            first_rank=rank,
            leader_pod="0",
            leader_host="127.0.0.1",
            leader_port=1,
            worker_failures=number - 1,
        )
        config = attempt_config.AttemptConfig(
            job=job, attempt=number, assignment=assignment, kept_dir=str(directory / "work")
        )
        if not (pid := os.fork()):
            try:
                _rank(train, config, port, order)
                os._exit(0)
            except BaseException:
                note(error=traceback.format_exc())
            os._exit(1)
        pids.append(pid)
    frozen = []
    while pids:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid in pids:
            pids.remove(pid)
            frozen += [pid] * os.WIFSTOPPED(status)
            if status:
                os.write(give, bytes(size))
    for pid in frozen:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os.close(order), os.close(give)
    return [json.loads(line) for line in _log.read_text().splitlines()]


def _run(train, directory, size, faults):
    (directory / "work").mkdir(parents=True)
    logs = [_attempt(train, directory, size, *each) for each in enumerate([*faults, None], 1)]

    def values(log, name, rank=None):
        return [line[name] for line in log if line.get(name) and rank in (None, line["rank"])]

    kept = pathlib.Path(directory, "work")
    return {
        "starts": [min(values(log, "trained"), default=None) for log in logs[1:]],
        "outcomes": [sorted(set(values(log, "outcome"))) for log in logs[:-1]],
        "result": values(logs[-1], "result", 0),
        "problems": values(logs[-1], "error") + values(logs[-1], "warnings"),
        "files": sorted(str(path.relative_to(kept)) for path in kept.glob("out/*")),
        "left": [path.name for path in kept.glob("*/*/*/rescue-*")],
    }


def main(make_program, cases):
    """`cases` has, by name, the number of ranks, the program's options and the faults."""
    root, results, undisturbed = pathlib.Path(sys.argv[1]), {}, {}
    for name, (size, options, faults) in cases.items():
        if sys.argv[2:] and name not in sys.argv[2:]:
            continue
        train, key = make_program(**options), repr((size, options))
        with contextlib.redirect_stdout(sys.stderr):
            if key not in undisturbed:
                undisturbed[key] = _run(train, root / f"{name} undisturbed", size, [])
            results[name] = _run(train, root / name, size, faults) | {"expected": undisturbed[key]}
    print(json.dumps(results))
