"""One step's working copy of the status, with the few ways in which the rules may change it."""

import datetime

from trainshed.protocol import redaction
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import AvoidedNode, LastFailure, Phase, PodSet, State
from trainshed_operator.controller import (
    failure_policy,
    group,
    pod_set,
    scaling_policy,
    transitions,
)
from trainshed_operator.controller.hooks import Hook
from trainshed_operator.controller.observation import Observation
from trainshed_operator.controller.root_cause import Cause

MAX_MESSAGE_CHARACTERS = 1024
MAX_DETAIL_CHARACTERS = 4096
MAX_AVOIDED_NODES = 16
CATCH_UP_TIME = datetime.timedelta(seconds=20)


class Draft:
    def __init__(self, job: TrainJob, observation: Observation, now: datetime.datetime) -> None:
        self.job = job
        self.spec = job.spec
        self.observation = observation
        self.now = now
        # The rules assign to these two, and replace anything deeper as a whole.
        self.memory = job.status.controller.model_copy()
        self.status = job.status.model_copy(update={"controller": self.memory})
        self.members = group.members(job, job.status, observation)
        self.spares = group.spares(job, job.status, observation)
        per_pod = observation.blueprint.workers_per_pod
        self.bounds = scaling_policy.bounds(job.spec.scaling_config, per_pod)
        self.hooks: list[Hook] = []
        self.wake_at: datetime.datetime | None = None

    @property
    def workers_per_pod(self) -> int:
        """In the pods that the job has, which a new blueprint may differ from."""
        return self.status.workers_per_pod or 1

    def move(self, state: State, message: str, reason: str | None = None) -> None:
        if not transitions.is_allowed(self.status.state, state):
            raise AssertionError(f"{self.status.state} -> {state} is not in the table")
        self.status.state = state
        self.say(message, reason or state)
        if state is not State.INITIALIZING:
            self.fire(Hook.AFTER_STATE_UPDATE)

    def enter(self, phase: Phase, *hooks: Hook) -> None:
        self.memory.phase = phase
        self.memory.since = self.now
        self.fire(*hooks)

    def fire(self, *hooks: Hook) -> None:
        self.hooks += hooks

    def say(self, message: str, reason: str) -> None:
        self.status.message = _sentence(message)
        self.status.reason = str(reason)

    def reached(self, moment: datetime.datetime | None) -> bool:
        """Whether it is `moment` yet. If not, the step asks to be run again then."""
        if moment is None or self.now >= moment:
            return True
        self.wake_at = min(moment, self.wake_at or moment)
        return False

    def lasted(self, since: datetime.datetime | None, duration: datetime.timedelta) -> bool:
        """A new operator first gives the agents time to answer, however long ago `since` is."""
        caught_up = self.observation.watched_since + min(duration, CATCH_UP_TIME)
        return self.reached(max((since or self.now) + duration, caught_up))

    def phase_lasted(self, duration: datetime.timedelta) -> bool:
        return self.lasted(self.memory.since, duration)

    def back_off(self) -> None:
        self.memory.setbacks += 1
        self.memory.not_before = self.now + failure_policy.backoff(self.memory.setbacks)

    def drain_deadline(self) -> datetime.datetime:
        """The one that the workers are given. A wait for their checkpoint may outlast it."""
        timeout = datetime.timedelta(seconds=self.spec.drain_timeout_s)
        return (self.memory.since or self.now) + timeout

    def use(self, pods: PodSet) -> None:
        """Change the pods, and look the members and the spares up again."""
        self.memory.pods = pods
        self.members = group.members(self.job, self.status, self.observation)
        self.spares = group.spares(self.job, self.status, self.observation)

    def replace_pods(self, members: list[group.Member]) -> None:
        training = self.memory.phase is Phase.TRAINING  # other replica groups must drain first
        if self.must_move_together(members) and not training:
            self.memory.pods = pod_set.replace_all(self.memory.pods)
            return
        slots = [member.slot for member in members if member.slot is not None]
        spares = [spare.id for spare in self.sound_spares() if spare.pod] if slots else []
        self.memory.pods = pod_set.replace(self.memory.pods, slots, spares)

    def holds_files(self, member: group.Member) -> bool:
        """Whether giving up its pod would destroy something that the program wrote."""
        noted = not member.heard and member.id in (self.memory.file_holders or ())
        return not member.loss and bool(member.unsaved or noted)

    def release_pods(self) -> None:
        """Give up the group's room, as far as that destroys no file."""
        if not any(map(self.holds_files, self.members)):
            self.memory.pods = pod_set.replace_all(self.memory.pods)
            return
        slots = [m.slot for m in self.members if m.slot is not None and not self.holds_files(m)]
        self.memory.pods = pod_set.replace(self.memory.pods, slots)

    def must_move_together(self, members: list[group.Member]) -> bool:
        one_node = self.spec.scaling_config.placement_strategy == "STRICT_PACK"
        return one_node and any(self.shuns(member.node) for member in members)

    def sound(self, members: list[group.Member]) -> list[group.Member]:
        """Those that are neither lost nor on a node that the job shuns."""
        shunned = self.shunned_nodes()
        return [m for m in members if not (m.loss or (shunned and m.node in shunned))]

    def sound_spares(self) -> list[group.Member]:
        """The warmest first."""
        if not self.spares:
            return []
        listed = set(self.memory.pods.spares)
        sound = (spare for spare in self.sound(self.spares) if spare.id in listed)
        return sorted(sound, key=lambda spare: (not spare.warm, not spare.ready, not spare.node))

    def avoid(self, node: str, reason: str, *, lost: bool = False) -> None:
        if any(member.node == node and self.holds_files(member) for member in self.members):
            return  # the job would have to leave them behind
        others = [entry for entry in self.status.avoided_nodes or () if entry.name != node]
        entries = [*others, AvoidedNode(name=node, reason=reason, lost=lost)]
        self.status.avoided_nodes = entries[-MAX_AVOIDED_NODES:]

    def pardon(self, node: str | None) -> None:
        others = [entry for entry in self.status.avoided_nodes or () if entry.name != node]
        self.status.avoided_nodes = others or None

    def blame_node(self, member: group.Member) -> None:
        """Avoid the node of a lost pod, if the loss was its doing."""
        if member.loss and member.loss.blames_node and member.node and not self.shuns(member.node):
            reason = redaction.without_credentials(f"pod {member.name} {member.loss.summary}")[:200]
            self.avoid(member.node, reason, lost=member.loss.is_preemption)

    def shuns(self, node: str | None) -> bool:
        return node in self.shunned_nodes()

    def shunned_nodes(self) -> list[str]:
        return [entry.name for entry in self.status.avoided_nodes or () if entry.strict]

    def record(self, cause: Cause) -> None:
        detail = redaction.without_credentials(cause.detail).strip()[-MAX_DETAIL_CHARACTERS:]
        self.status.last_failure = LastFailure(
            reason=str(cause.reason),
            message=f"{_sentence(cause.summary)}\n{detail}".strip(),
            rank=cause.rank,
            pod=cause.pod,
            node=cause.node,
            attempt=self.status.attempt,
            budget=cause.budget,
            time=self.now,
        )


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def one_line(text: str, most_characters: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most_characters else line[: most_characters - 3] + "..."


def _sentence(text: str) -> str:
    line = one_line(redaction.without_credentials(text), MAX_MESSAGE_CHARACTERS)
    return line[:1].upper() + line[1:]
