"""The values of `status.reason` that are not simply the state's name or a failure's reason."""

import enum


class Reason(enum.StrEnum):
    WAITING_FOR_PODS = "WaitingForPods"
    UNSCHEDULABLE = "Unschedulable"
    GAVE_WAY = "GaveWay"
    POD_STUCK = "PodStuck"
    POD_REPLACED = "PodReplaced"
    PODS_REFUSED = "PodsRefused"
    API_ERROR = "ApiError"
    QUEUED = "Queued"
    SCHEDULER_MISSING = "SchedulerMissing"
    UNSUPPORTED = "Unsupported"
    AGENT_UNREACHABLE = "AgentUnreachable"
    WAITING_FOR_STORAGE = "WaitingForStorage"
    WAITING_FOR_RUNTIME = "WaitingForRuntime"
    WORKERS_WARN = "WorkersWarn"
    REPLACING_GROUP = "ReplacingGroup"
    SPEC_EDITED = "SpecEdited"
    NO_PROGRESS = "NoProgress"
    PREPARING = "Preparing"
    CHECKING_NODES = "CheckingNodes"
    BACK_OFF = "BackOff"
    DRAINING = "Draining"
    SUSPENDING = "Suspending"
    STOPPING = "Stopping"
    ABORTING = "Aborting"

    INVALID_SPEC = "InvalidSpec"
    STORAGE_NOT_CONFIGURED = "StorageNotConfigured"
    CALLBACK_FAILED = "CallbackFailed"
    START_TIMEOUT = "StartTimeout"
    POD_DELETED = "PodDeleted"
    POD_UNREACHABLE = "PodUnreachable"
    NODE_LOST = "NodeLost"
    NODE_SHUTDOWN = "NodeShutdown"
    TERMINATED = "Terminated"
    AGENT_EXITED = "AgentExited"
    GPU_UNUSABLE = "GpuUnusable"
    GPU_UNSUITED = "GpuUnsuited"
    OOM_KILLED = "OOMKilled"
    SIDECAR_FAILED = "SidecarFailed"
    INIT_CONTAINER_FAILED = "InitContainerFailed"
    HANG = "Hang"
    COLLECTIVE_TIMEOUT = "CollectiveTimeout"
    LEFT_EARLY = "LeftEarly"
    COLLECTIVE_MISMATCH = "CollectiveMismatch"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    INTERRUPTED = "Interrupted"


# Why pods that are due have not been created.
REFUSALS = frozenset(
    {
        Reason.WAITING_FOR_RUNTIME,
        Reason.PODS_REFUSED,
        Reason.API_ERROR,
        Reason.SCHEDULER_MISSING,
        Reason.UNSUPPORTED,
    }
)

# The job waits for something that a person may have to fix.
STUCK = frozenset(
    {
        Reason.UNSCHEDULABLE,
        Reason.POD_STUCK,
        Reason.POD_REPLACED,
        *REFUSALS,
        Reason.AGENT_UNREACHABLE,
        Reason.WAITING_FOR_STORAGE,
        Reason.WORKERS_WARN,
        Reason.NO_PROGRESS,
    }
)
