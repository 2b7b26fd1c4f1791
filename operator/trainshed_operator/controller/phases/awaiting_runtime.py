"""Before the first start: a job waits for its runtime, since GitOps may apply the job first."""

from trainshed_operator.api.spec import DEFAULT_STORAGE
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.reasons import Reason

_NO_STORAGE_YET = "there is no default storage: waiting a moment for a default runtime to bring one"


def holds(draft: Draft) -> bool:
    """Whether no pods can be chosen yet. The wait is charged to no budget."""
    if draft.status.attempt:
        return False
    if draft.job.runtime_problem:
        draft.say(draft.job.runtime_problem, Reason.WAITING_FOR_RUNTIME)
    elif _lacks_storage(draft) and not draft.reached(draft.job.default_runtime_due):
        draft.say(_NO_STORAGE_YET, Reason.STORAGE_NOT_CONFIGURED)
    else:
        return False
    draft.controller.active_since = draft.controller.active_since or draft.now
    if any(member.pod for member in draft.members + draft.spares):
        draft.release_pods()
    return True


def _lacks_storage(draft: Draft) -> bool:
    insists = draft.spec.run_config.storage_path == DEFAULT_STORAGE
    return insists and not draft.observation.pod_revision.default_storage
