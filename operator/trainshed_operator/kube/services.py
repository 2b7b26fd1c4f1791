"""What all jobs' reconcilers share."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping, Sequence

from trainshed.protocol.pacing import Allowance
from trainshed_operator.callbacks.dispatcher import CallbackFactory
from trainshed_operator.callbacks.events import Event
from trainshed_operator.callbacks.schedulers import SchedulerCallback
from trainshed_operator.controller.core.observation import Ailment, NodeNotice
from trainshed_operator.kube.api.client import Client
from trainshed_operator.kube.cache.agent_config_maps import AgentConfigMaps
from trainshed_operator.kube.cache.node_leases import NodeLeases
from trainshed_operator.kube.cache.pod_cache import PodCache
from trainshed_operator.kube.cache.queue_positions import QueuePositions
from trainshed_operator.kube.cache.runtime_lists import RuntimeLists
from trainshed_operator.runtime import clock
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests.settings import PodSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Services:
    client: Client
    pods: PodCache
    nodes: NodeLeases
    keys: Keys
    pod_settings: PodSettings
    start_timeout: datetime.timedelta
    built_in_callbacks: Sequence[CallbackFactory]
    plugins: Sequence[CallbackFactory]
    schedulers: Sequence[type[SchedulerCallback]]
    gang_schedulers: Mapping[str, str]  # a pod's schedulerName -> a scheduler callback's name
    positions: QueuePositions = dataclasses.field(default_factory=QueuePositions)
    notices: Mapping[str, NodeNotice] = dataclasses.field(default_factory=dict)  # by node
    ailments: Mapping[str, tuple[Ailment, ...]] = dataclasses.field(default_factory=dict)  # too
    agents: AgentConfigMaps = dataclasses.field(default_factory=AgentConfigMaps)
    runtimes: RuntimeLists = dataclasses.field(default_factory=RuntimeLists)
    # Each status write is synced by etcd and sent to every watcher, and each pass takes our CPU.
    progress_limit: Allowance = dataclasses.field(
        default_factory=lambda: Allowance(20, burst=100, now=clock.now())
    )
    post_event: Callable[[Event], None] = lambda _: None
    may_act: Callable[[], bool] = lambda: True  # False for good once the leader's term is over
