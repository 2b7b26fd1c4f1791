"""The ranks of a training call. They meet in torch's process group, which all of them have."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class World:
    rank: int
    size: int
    leads_pod: bool  # it looks at the files for its pod
    gpu: int | None = None  # the model's, which the program may not have made the current one

    def on_device(self) -> contextlib.AbstractContextManager[object]:
        """NCCL sends objects through the current GPU, and no two ranks may use the same."""
        if self.gpu is None:
            return contextlib.nullcontext()
        return sys.modules["torch"].cuda.device(self.gpu)  # type: ignore[no-any-return]

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with self.on_device():
            sys.modules["torch.distributed"].all_gather_object(values, value)
        return values

    def all(self, holds: bool) -> bool:
        return all(self.gather(holds))

    def ask_rank_zero(self, answer: Callable[[], T]) -> T:
        values: list[Any] = [answer() if self.rank == 0 else None]
        if self.size > 1:
            with self.on_device():
                sys.modules["torch.distributed"].broadcast_object_list(values, 0)
        told: T = values[0]
        return told
