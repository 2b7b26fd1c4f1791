"""Queues and gang schedulers, a callback for each. docs/tasks/use-queues.md says what they do."""

from collections.abc import Mapping

from trainshed_operator.callbacks.schedulers.base import SchedulerCallback
from trainshed_operator.callbacks.schedulers.kai import KaiCallback
from trainshed_operator.callbacks.schedulers.kueue import KueueCallback
from trainshed_operator.callbacks.schedulers.scheduler_plugins import SchedulerPluginsCallback
from trainshed_operator.callbacks.schedulers.volcano import VolcanoCallback

__all__ = ["BUILT_IN", "DEFAULT_GANG_SCHEDULERS", "KueueCallback", "SchedulerCallback"]

# A queue comes first: it decides before any scheduler sees the pods.
BUILT_IN: tuple[type[SchedulerCallback], ...] = (
    KueueCallback,
    VolcanoCallback,
    SchedulerPluginsCallback,
    KaiCallback,
)

# The callback for a pod's schedulerName, where the two are not named alike.
DEFAULT_GANG_SCHEDULERS: Mapping[str, str] = {
    "scheduler-plugins-scheduler": SchedulerPluginsCallback.name,
    "kai-scheduler": KaiCallback.name,
}
