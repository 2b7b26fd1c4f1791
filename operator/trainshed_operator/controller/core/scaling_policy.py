"""How many workers to run: as many as there is room for, within what the spec allows."""

import dataclasses

from trainshed_operator.api.spec import ScalingConfig


@dataclasses.dataclass(frozen=True)
class ResizeDecision:
    num_workers: int


@dataclasses.dataclass(frozen=True)
class Bounds:
    """In pods. The two are equal for a job of fixed size."""

    least: int
    most: int

    def clamp(self, pods: int) -> int:
        return max(self.least, min(pods, self.most))


def bounds(config: ScalingConfig, workers_per_pod: int) -> Bounds:
    most = config.max_workers or config.num_workers or 1
    least = most if config.min_workers is None else config.min_workers
    # As in Ray, a minimum of 0 still needs one worker to start.
    return Bounds(max(least // workers_per_pod, 1), most // workers_per_pod)
