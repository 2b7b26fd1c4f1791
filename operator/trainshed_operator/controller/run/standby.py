"""Whether the job's next restart would be warm, what that costs, and why not."""

from trainshed_operator.api.status import Phase, Standby, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.core.wording import sentence
from trainshed_operator.controller.run import progress


def note(draft: Draft) -> None:
    if (found := _look(draft)) != draft.status.standby and progress.may_write(draft):
        draft.status.standby = found


def _look(draft: Draft) -> Standby | None:
    controller, stored = draft.controller, draft.status.standby
    if controller.ending or controller.suspending or draft.status.state is State.SUSPENDED:
        return Standby(message=stored.message) if stored and stored.message else None
    pods = draft.members + draft.sound_spares()
    is_training = controller.phase is Phase.TRAINING
    unheard = (not m.heard and m.pod and m.pod.stage is Stage.RUNNING for m in pods)
    if is_training and stored and any(unheard) and draft.status == draft.job.status:
        return stored  # a new operator has yet to hear from them
    told = {m.id: m.agent.state.standby for m in pods if m.agent.state and not m.loss}
    memory = sum(each.memory for each in told.values())
    problem = next((each.problem for each in told.values() if each.problem), None)
    warm = {identifier for identifier, each in told.items() if each.ready}
    if not (stored or memory or problem or warm):
        return None
    if stored and abs(memory - stored.memory_bytes) <= stored.memory_bytes / 10:
        memory = stored.memory_bytes  # or a job at rest would keep being written
    members_are_warm = all(m.state and m.id in warm for m in draft.members)
    spares_are_warm = len(warm) >= len(draft.members) + (draft.spec.scaling_config.spare_pods or 0)
    return Standby(
        ready=is_training and members_are_warm and spares_are_warm,
        memory_bytes=memory,
        message=problem and sentence(f"restarts are cold because {problem}"),
    )
