"""A pod's tests with torch: a matrix product on each device, and an all-gather over the pair."""

import contextlib
import datetime
import time
from collections.abc import Iterator
from typing import Any

from trainshed.agent.preparation import check_plain

_GPU_MATRIX, _CPU_MATRIX = 4096, 256
_PRODUCTS = 8  # in a sample, so that launching them takes little of its time
_FIRST_BYTES, _MOST_BYTES = 64 << 10, 32 << 20  # from each rank


class Tests:
    def __init__(self, torch: Any, backend: str, gpu_count: int) -> None:
        self.medium, self.count, self.on_gpus = backend, gpu_count or 1, bool(gpu_count)
        self._torch = torch

    def device(self, index: int) -> Iterator[dict[str, Any]]:
        torch, device = self._torch, self._take(index, self.on_gpus)
        size, kind = (_GPU_MATRIX, torch.float16) if self.on_gpus else (_CPU_MATRIX, torch.float32)
        # Small whole numbers, whose sums are exact in any order, even in half precision.
        left, right = torch.randint(-1, 2, (2, size, size), device=device).to(kind)
        expected = (left.float() * right.float().sum(1)).sum(1)
        verdicts = []

        def multiply() -> None:
            products = [left @ right for _ in range(_PRODUCTS)]
            sums = torch.stack([product.sum(1, dtype=torch.float32) for product in products])
            verdicts.append(bool((sums == expected).all()))  # which also waits for the device

        multiply()  # the first loads the kernels
        speed = check_plain.best_speed(multiply, _PRODUCTS * 2 * size**3)
        name = torch.cuda.get_device_name(index) if self.on_gpus else check_plain.cpu_model()
        wrong = {"error": "a matrix product was wrong", "miscalculates": True}
        yield {"name": name, "speed": speed} | ({} if all(verdicts) else wrong)

    def link(self, index: int, meeting: check_plain.Meeting) -> Iterator[dict[str, Any]]:
        """All devices of both pods form one group, so it takes the paths that training takes."""
        dist, size = self._torch.distributed, 2 * self.count
        device = self._take(index, "nccl" in self.medium)
        rank = index if meeting.leads else self.count + index
        timeout = datetime.timedelta(seconds=meeting.timeout_s)
        store = dist.TCPStore(meeting.host, meeting.port, size, rank == 0, timeout)
        dist.init_process_group(
            self.medium, store=store, rank=rank, world_size=size, timeout=timeout
        )
        self._gather(_FIRST_BYTES, device)  # the first connects
        speeds, sent, end = [], _FIRST_BYTES, time.perf_counter() + check_plain.LINK_S
        while sent:
            seconds = self._gather(sent, device)
            speeds.append(sent * self.count / seconds)
            # A slow link gets small messages, so that it is measured and does not time out.
            if seconds < check_plain.SAMPLE_S / 2:
                sent = min(2 * sent, _MOST_BYTES)
            is_over = time.perf_counter() > end
            decision = self._torch.tensor([0 if is_over else sent], device=device)
            dist.broadcast(decision, 0)
            sent = int(decision)
        yield {"speed": max(speeds[len(speeds) // 2 :])}  # the first may fit in a buffer
        with contextlib.suppress(RuntimeError):  # none may leave while another still receives
            self._gather(_FIRST_BYTES, device)

    def _take(self, index: int, is_gpu: bool) -> str:
        self._torch.set_num_threads(1)
        if not is_gpu:
            return "cpu"
        self._torch.cuda.set_device(index)
        return f"cuda:{index}"

    def _gather(self, size: int, device: str) -> float:
        """The seconds that an all-gather of `size` bytes from each rank takes."""
        torch, dist = self._torch, self._torch.distributed
        ranks = range(dist.get_world_size())
        own = torch.full((size // 4,), dist.get_rank() + 1, dtype=torch.int32, device=device)
        parts = [torch.zeros_like(own) for _ in ranks]
        int(parts[-1][-1])  # reading a number waits for the device
        began = time.perf_counter()
        dist.all_gather(parts, own)
        int(parts[-1][-1])
        seconds = time.perf_counter() - began
        if not all(bool((parts[rank] == rank + 1).all()) for rank in ranks):
            raise RuntimeError("an all-gather delivered wrong data")
        return seconds
