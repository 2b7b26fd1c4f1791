"""The check of the nodes, between the pods' being ready and their workers' start.

The status holds only the round. The agents hold their readings, and the pairs follow from those, so
a new operator goes on where the last one stopped. A new replica group is checked by itself.
"""

import datetime
import zlib
from collections.abc import Iterable, Iterator, Sized

from trainshed.protocol.checks import MAX_ROUNDS, Partner, Reading, Trial
from trainshed.protocol.messages import Order
from trainshed_operator.api.node_check import Checking, NodeCheck
from trainshed_operator.api.replicas import RepairPhase
from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core import wording
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures import suspicion
from trainshed_operator.controller.failures.node_check import pairing, replacing, verdict
from trainshed_operator.controller.failures.node_check.evidence import Evidence, Subject
from trainshed_operator.controller.failures.node_check.replacing import FAILED, MAX_TRIES
from trainshed_operator.controller.failures.node_check.verdict import Verdict
from trainshed_operator.controller.run import replicas

MAX_FAILED_PODS = 8
ROUNDS_TIME = datetime.timedelta(minutes=5)  # no round begins after this
ANSWER_TIME = datetime.timedelta(seconds=20)  # beyond what an agent says that a round can take
UPLOAD_TIME = datetime.timedelta(seconds=30)  # for the last attempt's files to be off the links

_WHOLE_JOB = "job"
_REQUESTED = "checkNodes is set"


def holds_start(draft: Draft, members: list[Member]) -> bool:
    """Whether these pods, which are all ready, must be checked first. If so, that is begun."""
    replacing.bar(draft, members)
    last = _stored(draft, members)
    if why := replacing.clear_barred_nodes(draft, members, last.tries if last else 0):
        _say(draft, why, Reason.POD_STUCK)
        return True
    if not (cause := _find_cause(draft, members)):
        return False
    told = [replacing.told(member) for member in members]
    if not all(told):
        if cause == _REQUESTED:
            why = "Nothing was checked, since the pods have the agent of an earlier release"
            skipped = NodeCheck(
                result="Inconclusive", cause=cause, message=why, time=draft.now, seconds=0
            )
            _publish(draft, skipped)
        return False
    if any(each and each.stage == "unable" for each in told):
        return False  # the attempt will say why
    preparing = [m for m, each in zip(members, told, strict=True) if each and each.stage != "ready"]
    if preparing:
        state = preparing[0].agent.state
        doing = (state and state.preparation.doing) or "starting"
        _say(draft, f"waiting to check the nodes: pod {preparing[0].name} is {doing}")
    else:
        _begin(draft, members, cause, last.tries + 1 if last else 1)
    return True


def is_under_way(draft: Draft, members: list[Member]) -> bool:
    check = _stored(draft, members)
    if not (check and check.round and check.pods == _hash(m.name for m in members)):
        return False
    return check.started >= _placing_since(draft, members)


def proceed(draft: Draft, members: list[Member]) -> None:
    check = _stored(draft, members)
    assert check
    assert check.round
    replacing.bar(draft, members)
    by_name = {member.name: member for member in members}
    if all(member.heard for member in members):
        planned = pairing.next_round(_evidence(check, members, check.round - 1))
        awaited = [by_name[pod.name] for pod in planned]
        late = [m for m in awaited if all(r.round != check.round for r in _readings(check, m))]
    else:
        late = [member for member in members if not member.heard]
    if late:
        told = filter(None, map(replacing.told, late))
        patience = datetime.timedelta(seconds=max((each.patience_s for each in told), default=0))
        asked = max(check.since, draft.observation.watched_since)
        if not draft.reached(asked + patience + ANSWER_TIME):
            return
    evidence = _evidence(check, members, check.round)
    # Uploads hold up the check only once a link has looked bad beside them.
    stored_by = _placing_since(draft, members) + UPLOAD_TIME
    busy = (pod for pod in evidence.pods if pod.is_busy and evidence.links_of[pod])
    if not late and check.started < stored_by and not evidence.cleared.issuperset(busy):
        if any(member.behind for member in members) and not draft.reached(stored_by):
            _say(draft, "waiting to check the nodes: the last attempt's files are being stored")
        else:
            _begin(draft, members, check.cause, check.tries)
        return
    may_go_on = check.round < MAX_ROUNDS and draft.now < check.started + ROUNDS_TIME
    if may_go_on and not late and pairing.next_round(evidence):
        _enter_round(draft, members, check, check.round + 1)
    else:
        names = {member.name for member in late}
        found = verdict.judge(evidence, [pod for pod in evidence.pods if pod.name in names])
        _conclude(draft, members, check, found)


def orders(draft: Draft) -> Iterator[tuple[str, Order]]:
    for members in _groups_being_placed(draft) if draft.controller.checks else ():
        if not (is_under_way(draft, members) and all(m.heard and m.pod for m in members)):
            continue
        check, pods = _stored(draft, members), draft.observation.pods
        assert check
        assert check.round
        for pod, other in pairing.next_round(_evidence(check, members, check.round - 1)).items():
            peer = pods[other.name] if other else None
            partner = Partner(pod=peer.name, host=peer.ip or "", port=peer.port) if peer else None
            trial = Trial(check=_id(check), round=check.round, partner=partner)
            yield pod.name, Order(verb="stop", attempt=0, trial=trial)


def note_launch(draft: Draft, members: list[Member]) -> None:
    suspicion.clear(draft)
    if _setting(draft):
        draft.controller.checked_nodes = _hash(member.node for member in draft.members)
    is_whole = _key(draft, members) == _WHOLE_JOB
    kept = {} if is_whole else draft.controller.checks or {}
    draft.controller.checks = {k: v for k, v in kept.items() if k != _key(draft, members)} or None


def forget(draft: Draft) -> None:
    """Others may have used the nodes since."""
    draft.controller.checks = draft.controller.checked_nodes = None


def _find_cause(draft: Draft, members: list[Member]) -> str | None:
    if _setting(draft) is False:
        return None
    if last := _stored(draft, members):
        is_done = not last.round and last.pods == _hash(member.name for member in members)
        return None if is_done or last.tries >= MAX_TRIES else last.cause
    if draft.controller.suspicion:
        return draft.controller.suspicion.reason
    if not _setting(draft) or all(
        (told := replacing.told(member)) and told.check for member in members
    ):
        return None
    # A pod that has run out of memory is replaced on its node, and that restart is an ordinary one.
    has_moved = draft.controller.checked_nodes != _hash(member.node for member in draft.members)
    return _REQUESTED if has_moved else None


def _begin(draft: Draft, members: list[Member], cause: str, tries: int) -> None:
    check = Checking(
        cause=cause,
        tries=tries,
        pods=_hash(member.name for member in members),
        started=draft.now,
        since=draft.now,
        busy=[member.slot for member in members if member.behind and member.slot is not None],
    )
    _enter_round(draft, members, check, 1)


def _enter_round(draft: Draft, members: list[Member], check: Checking, number: int) -> None:
    _store(draft, members, check.model_copy(update={"round": number, "since": draft.now}))
    _say(
        draft, f"checking the nodes of {count(len(members), 'pod')}, round {number}: {check.cause}"
    )


def _conclude(draft: Draft, members: list[Member], check: Checking, found: Verdict) -> None:
    _store(draft, members, check.model_copy(update={"round": None, "busy": []}))
    failed = replacing.meet(draft, members, found.faults, check.tries)
    nodes = count(len({member.node for member in members}), "node")
    parts = [f"checked {count(len(members), 'pod')} on {nodes}"]
    if failed:
        outcome = "is replaced" if failed[0].replaced else "failed"
        first = f"pod {failed[0].pod} on {failed[0].node} {outcome}: {failed[0].message}"
        parts.append(first + _describe_more(failed))
    parts += [found.measured] if found.measured else []
    if found.doubts:
        parts.append(f"nothing was proven of {found.doubts[0]}{_describe_more(found.doubts)}")
    result = NodeCheck(
        result="Failed" if failed else "Inconclusive" if found.doubts else "Passed",
        message=wording.sentence("; ".join(parts)),
        cause=check.cause,
        time=draft.now,
        seconds=round((draft.now - check.started).total_seconds(), 1),
        failed_pods=failed,
    )
    _publish(draft, result)
    if replaced := [each for each in failed if each.replaced]:
        why = f"pod {replaced[0].pod} on {replaced[0].node} {FAILED}{replaced[0].message}"
        _say(draft, f"replacing a pod: {why}", Reason.POD_REPLACED)


def _describe_more(pods: Sized) -> str:
    return f" (and {count(len(pods) - 1, 'more pod')})" if len(pods) > 1 else ""


def _publish(draft: Draft, result: NodeCheck) -> None:
    earlier = (draft.status.node_check and draft.status.node_check.failed_pods) or []
    latest = {one.pod: one for one in [*earlier, *(result.failed_pods or ())]}
    failed = [*latest.values()][-MAX_FAILED_PODS:]
    draft.status.node_check = result.model_copy(update={"failed_pods": failed or None})


def _evidence(check: Checking, members: list[Member], rounds: int) -> Evidence:
    """From the first so many rounds."""
    slots = set(check.busy)
    busy = {member.node for member in members if member.slot in slots}
    pods = []
    for member in members:
        earlier = [reading for reading in _readings(check, member) if reading.round <= rounds]
        pods.append(Subject(member.name, member.node or "", earlier, member.node in busy))
    return Evidence(pods)


def _readings(check: Checking, member: Member) -> list[Reading]:
    told = replacing.told(member)
    return told.readings if told and told.check == _id(check) else []


def _setting(draft: Draft) -> bool | None:
    return draft.spec.run_config.failure_config.check_nodes


def _id(check: Checking) -> int:
    """Unlike a count, it does not come again after etcd has been restored."""
    return round(check.started.timestamp() * 1000) * MAX_TRIES + check.tries


def _hash(names: Iterable[str | None]) -> int:
    return zlib.crc32(" ".join(sorted({name or "" for name in names})).encode())


def _say(draft: Draft, message: str, reason: Reason = Reason.CHECKING_NODES) -> None:
    if draft.controller.phase is Phase.PLACING:  # otherwise the message is of those that train
        draft.say(message, reason)


def _groups_being_placed(draft: Draft) -> list[list[Member]]:
    phase, stored = draft.controller.phase, draft.controller.replicas
    if phase is Phase.TRAINING and stored:
        found = replicas.groups(draft).items()
        return [members for at, members in found if stored.phase_of(at) is RepairPhase.PLACING]
    return [draft.members] if phase is Phase.PLACING else []


def _key(draft: Draft, members: list[Member]) -> str:
    return _WHOLE_JOB if draft.controller.phase is Phase.PLACING else str(members[0].replica_group)


def _placing_since(draft: Draft, members: list[Member]) -> datetime.datetime:
    if (key := _key(draft, members)) == _WHOLE_JOB:
        return draft.controller.since or draft.now
    return replicas.of(draft).repairs[key].since


def _stored(draft: Draft, members: list[Member]) -> Checking | None:
    return (draft.controller.checks or {}).get(_key(draft, members))


def _store(draft: Draft, members: list[Member], check: Checking) -> None:
    draft.controller.checks = (draft.controller.checks or {}) | {_key(draft, members): check}
