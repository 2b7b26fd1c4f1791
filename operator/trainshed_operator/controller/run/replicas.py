"""A job's replica groups as a whole: who trains, where the lighthouse is, and who commits."""

import dataclasses
from collections.abc import Sequence

from trainshed.protocol.messages import Progress
from trainshed_operator.api.replicas import Replicas
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member

Groups = dict[int, list[Member]]


def begin(draft: Draft) -> None:
    """Call when an attempt of all workers begins."""
    config, earlier = draft.spec.backend_config, draft.controller.replicas
    if earlier:  # a lighthouse that was cut off must not outrank this attempt in storage
        draft.status.attempt = max(draft.status.attempt, earlier.lighthouse_term)
    if not config.has_replica_groups:
        draft.controller.replicas = None
        return
    per_pod = draft.workers_per_pod
    draft.controller.replicas = Replicas(
        pods_per_group=(config.workers_per_replica_group or per_pod) // per_pod,
        first_attempt=draft.status.attempt,
        lighthouse_pod=draft.members[0].name,
        lighthouse_term=draft.status.attempt,
    )


def of(draft: Draft) -> Replicas:
    assert draft.controller.replicas
    return draft.controller.replicas


def update(draft: Draft, **changes: object) -> None:
    draft.controller.replicas = of(draft).model_copy(update=changes)


def groups(draft: Draft) -> Groups:
    size, members = of(draft).pods_per_group, draft.members
    return {at // size: members[at : at + size] for at in range(0, len(members), size)}


def survivors(draft: Draft, found: Groups) -> Groups:
    """The groups that a new one could heal from."""
    return {
        index: members
        for index, members in found.items()
        if not of(draft).phase_of(index) and not any(m.broken or m.succeeded for m in members)
    }


def keep_lighthouse(draft: Draft, alive: Groups) -> None:
    """It belongs to a pod, so it stays where it is when only that pod's workers fail."""
    replicas = of(draft)
    host = next((m for m in draft.members if m.name == replicas.lighthouse_pod), None)
    if host and not host.loss and not host.leaving:
        return
    heard = [m for members in alive.values() for m in members if m.agent.connected]
    if heard:
        # The term fences storage as an attempt's number does, so it may not run ahead of those.
        draft.status.attempt = max(draft.status.attempt, replicas.lighthouse_term)
        update(draft, lighthouse_pod=heard[0].name, lighthouse_term=draft.status.attempt + 1)


def committer(members: Sequence[Member]) -> Member | None:
    """The pod that reports and commits for the job."""
    terms = {m.state.progress.term: m for m in members if m.state and m.state.progress}
    return terms[max(terms)] if any(terms) else None


def progress(members: Sequence[Member]) -> Progress | None:
    """The committer's progress, with what only rank 0 or a stalled group can say."""
    reported = [member.state.progress if member.state else None for member in members]
    if not any(reported):
        return None
    first = reported[0] or Progress()
    latest = max(filter(None, reported), key=lambda each: each.term)
    return dataclasses.replace(
        latest if latest.term else Progress(),
        return_value=first.return_value,
        warning=next((each.warning for each in reported if each and each.warning), None),
    )
