"""A status that is older than the job's workers, as after etcd was restored from a snapshot.

Agents ignore orders for attempts before their own, and storage refuses those too. So the status
takes the later number. What failed in between is not known, and is charged to no budget.
"""

from trainshed_operator.api.status import LIVE_PHASES, Phase
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.phases import starting, stopping
from trainshed_operator.controller.run import replicas
from trainshed_operator.controller.status import history

_WHY = "the job's status was restored to an earlier one"


def is_due(draft: Draft) -> bool:
    # The other phases lead to Placing by themselves.
    has_pods = draft.controller.phase in LIVE_PHASES or draft.controller.phase is Phase.PLACING
    return has_pods and (_latest_attempt(draft) > draft.status.attempt or _is_split(draft))


def proceed(draft: Draft) -> None:
    controller, latest = draft.controller, _latest_attempt(draft)
    if latest <= draft.status.attempt:
        _start_over(draft)
        return
    # Groups start over as one, above the lighthouse's term, which may be one ahead of them all.
    has_groups = draft.spec.backend_config.has_replica_groups
    draft.status.attempt = latest + has_groups
    if controller.phase is not Phase.PLACING:
        replicas.begin(draft)
        history.note_leap(draft, _WHY)
        groups_train = has_groups and controller.phase is not Phase.LAUNCHING
        if controller.phase is Phase.STOPPING or groups_train:
            _start_over(draft)
    elif not controller.ending:
        draft.status.attempt -= 1
        starting.launch(draft)  # which changes nothing for the agents that run it already
    draft.use(controller.pods)


def _latest_attempt(draft: Draft) -> int:
    """According to the agents or, if their pods are gone, to the run in storage."""
    groups, latest = draft.controller.replicas, 0
    for member in draft.members:
        if state := member.agent.state:
            in_storage = state.failure.later_attempt if state.failure else 0
            is_unknown = not groups or in_storage > groups.lighthouse_term
            latest = max(latest, state.attempt, in_storage if is_unknown else 0)
    return latest


def _is_split(draft: Draft) -> bool:
    """Whether a member has no part in the attempt, and so would be waited for without end."""
    if draft.controller.phase is not Phase.TRAINING or draft.controller.replicas:
        return False
    left_out = any(m.agent.state and not m.state for m in draft.members)
    return left_out and not any(member.broken for member in draft.members)


def _start_over(draft: Draft) -> None:
    if not draft.controller.ending:
        draft.controller.announced, draft.controller.hung = True, False
        stopping.stop(draft, _WHY)
