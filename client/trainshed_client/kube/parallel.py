"""Asks many pods at once. One on a lost node must not hide the others' answers."""

import concurrent.futures
from collections.abc import Callable, Iterable
from typing import TypeVar

from trainshed_client.errors import ClusterError
from trainshed_client.kube.api_errors import ApiError

Pod = TypeVar("Pod")
Answer = TypeVar("Answer")


def gather(
    ask: Callable[[Pod], Answer], pods: Iterable[Pod], at_once: int
) -> tuple[list[Answer], list[tuple[Pod, ClusterError]]]:
    """The answers, and why the other pods gave none. Raises if we may ask none of them."""
    answers, failures = [], []
    pool = concurrent.futures.ThreadPoolExecutor(at_once)
    try:
        for pod, answer in [(pod, pool.submit(ask, pod)) for pod in pods]:
            try:
                answers.append(answer.result())
            except ClusterError as error:
                if isinstance(error, ApiError) and error.code in (401, 403):
                    raise
                failures.append((pod, error))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return answers, failures
