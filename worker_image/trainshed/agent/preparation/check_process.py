"""`python -m check_process DESCRIPTOR BACKEND GPUS`: measures what the agent asks it to.

It imports torch once, and never touches a GPU. Each test runs in forks of it, one for each device,
so a test that hangs can be killed, and nothing holds a GPU afterwards.
"""

import importlib
import json
import multiprocessing
import socket
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing import connection
from typing import Any

from trainshed.agent.preparation import check_plain, check_torch

MAX_MESSAGE_BYTES = 64 << 10
EXIT_S = 2.0

_MAX_ERROR_CHARACTERS = 200

Facts = dict[str, Any]
Test = Callable[[int], Iterator[Facts]]  # of one device. What follows its `yield` is its clean-up.
Tests = check_plain.Tests | check_torch.Tests


def _choose(backend: str, gpu_count: int) -> Tests:
    if not backend:
        return check_plain.Tests()
    try:
        torch = importlib.import_module("torch")
        is_able = torch.distributed.is_available()
    except Exception:  # the program will say so, if it needs torch
        return check_plain.Tests()
    if not is_able or (gpu_count and not (torch.version.cuda or torch.version.hip)):
        return check_plain.Tests()
    return check_torch.Tests(torch, backend, gpu_count)


def _in_child(test: Test, index: int, pipe: connection.Connection) -> None:
    try:
        for facts in test(index):
            pipe.send(facts)
    except Exception as error:
        line = str(error).strip().partition("\n")[0] or type(error).__name__
        pipe.send({"error": line[:_MAX_ERROR_CHARACTERS]})


def run(test: Test, count: int, timeout_s: float, *, together: bool) -> list[Facts]:
    """If they work `together`, the first error is the only answer: the others would just wait."""
    forks, children, waiting = multiprocessing.get_context("fork"), [], {}
    for index in range(count):
        reading, writing = forks.Pipe(duplex=False)
        children.append(forks.Process(target=_in_child, args=(test, index, writing), daemon=True))
        children[-1].start()
        writing.close()
        waiting[reading] = index
    found: list[Facts] = [{"error": f"no answer within {timeout_s:g} s"}] * count
    deadline = time.monotonic() + timeout_s
    while waiting and (ready := connection.wait(waiting, deadline - time.monotonic())):
        pipe = next(each for each in waiting if each in ready)
        try:
            facts = pipe.recv()
        except EOFError:
            facts = {"error": "the test crashed"}
        found[waiting.pop(pipe)] = facts
        if together and "error" in facts:
            found = [facts]
            break
    deadline = time.monotonic() + EXIT_S
    for child in children:
        child.join(0 if waiting else max(deadline - time.monotonic(), 0))
        child.kill()
    return found


def _answer(tests: Tests, request: Facts) -> object:
    timeout_s = request["timeout_s"]
    if request["test"] == "start":
        return tests.medium
    if request["test"] == "devices":
        found = run(tests.device, tests.count, timeout_s, together=False)
        return [facts | {"is_gpu": tests.on_gpus} for facts in found]
    meeting = check_plain.Meeting(**request["meeting"], timeout_s=timeout_s)
    found = run(lambda index: tests.link(index, meeting), tests.count, timeout_s, together=True)
    return min(found, key=lambda facts: facts.get("speed", 0))


def main(descriptor: str, backend: str, gpu_count: str) -> None:
    tests = _choose(backend, int(gpu_count))
    with socket.socket(fileno=int(descriptor)) as agent:
        while request := agent.recv(MAX_MESSAGE_BYTES):
            agent.send(json.dumps(_answer(tests, json.loads(request))).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
