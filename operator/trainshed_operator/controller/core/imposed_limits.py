"""Names the limits that a cluster's policy has put on the workers, which their user never wrote."""

from trainshed_operator.controller.core.observation import Pod

_EFFECTS = {
    "cpu": "are throttled at {} of CPU",
    "memory": "are killed at {} of memory",
    "ephemeral-storage": "are evicted at {} of disk",
}
_REMEDY = "ask for more in scalingConfig.resourcesPerWorker, or set limits in podTemplate"


def warn(pod: Pod | None) -> str | None:
    limits = dict(pod.imposed_limits if pod else ())
    effects = [text.format(limits[name]) for name, text in _EFFECTS.items() if name in limits]
    if not effects:
        return None
    return (
        f"By the namespace's LimitRange, quota or other policy, a pod's workers"
        f" {' and '.join(effects)}: {_REMEDY}."
    )


def explain(pod: Pod | None, error: str) -> str:
    """A clause to follow an error that the limit on memory may have caused, or nothing."""
    limit = dict(pod.imposed_limits if pod else ()).get("memory")
    # Under cgroup v1 the kernel kills one worker, and the container lives on.
    if not limit or not ("OOMKilled" in error or "SIGKILL" in error):
        return ""
    return f"; the namespace's LimitRange, quota or other policy limits it to {limit}: {_REMEDY}"
