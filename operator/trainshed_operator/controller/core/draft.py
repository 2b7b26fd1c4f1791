"""One step's working copy of the status, with the few ways in which the rules may change it."""

import datetime

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import Phase, PodSet, State
from trainshed_operator.controller.core import group, pod_set, scaling_policy, transitions, wording
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Observation

CATCH_UP_TIME = datetime.timedelta(seconds=20)


class Draft:
    def __init__(self, job: TrainJob, observation: Observation, now: datetime.datetime) -> None:
        # Owned by the caller: no rule changes these. `job.status` is the status before the step.
        self.job = job
        self.spec = job.spec_in_effect
        self.observation = observation
        self.now = now
        per_pod = observation.pod_revision.workers_per_pod
        self.bounds = scaling_policy.bounds(job.spec.scaling_config, per_pod)

        # Owned by the rules: they assign to the fields of these two, and replace anything deeper
        # as a whole. `ControllerStatus` names the owner of each of its fields.
        self.controller = job.status.controller.model_copy()
        self.status = job.status.model_copy(update={"controller": self.controller})

        # Owned by the draft: `use` looks the pods up again, `fire` adds hooks, and `reached` asks
        # for the next step.
        self.members = group.members(job, job.status, observation)
        self.spares = group.spares(job, job.status, observation)
        self.hooks: list[Hook] = []
        self.wake_at: datetime.datetime | None = None

    @property
    def workers_per_pod(self) -> int:
        """In the pods that the job has, which a new revision may differ from."""
        return self.status.workers_per_pod or 1

    # The state, the phase and the message.

    def move(self, state: State, message: str, reason: str | None = None) -> None:
        if not transitions.allows_state(self.status.state, state):
            raise AssertionError(f"{self.status.state} -> {state} is not in the table")
        self.status.state = state
        self.say(message, reason or state)
        if state is not State.INITIALIZING:
            self.fire(Hook.AFTER_STATE_UPDATE)

    def enter(self, phase: Phase, *hooks: Hook) -> None:
        if not transitions.allows_phase(self.controller.phase, phase):
            raise AssertionError(f"phase {self.controller.phase} -> {phase} is not in the table")
        self.controller.phase = phase
        self.controller.since = self.now
        self.fire(*hooks)

    def fire(self, *hooks: Hook) -> None:
        self.hooks += hooks

    def say(self, message: str, reason: str) -> None:
        self.status.message = wording.sentence(message)
        self.status.reason = str(reason)

    # Time.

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
        return self.lasted(self.controller.since, duration)

    # The pods.

    def use(self, pods: PodSet) -> None:
        """Change the pods, and look the members and the spares up again."""
        self.controller.pods = pods
        self.members = group.members(self.job, self.status, self.observation)
        self.spares = group.spares(self.job, self.status, self.observation)

    def replace_pods(self, members: list[group.Member]) -> None:
        training = self.controller.phase is Phase.TRAINING  # other replica groups must drain first
        if self.must_move_together(members) and not training:
            self.controller.pods = pod_set.replace_all(self.controller.pods)
            return
        slots = [member.slot for member in members if member.slot is not None]
        offered = self.sound_spares() if slots else []
        # One that waits for quota must not take the place of a pod that had some.
        spares = [spare.id for spare in offered if spare.pod and not spare.pod.gated]
        self.controller.pods = pod_set.replace(self.controller.pods, slots, spares)

    def holds_files(self, member: group.Member) -> bool:
        """Whether giving up its pod would destroy something that the program wrote."""
        noted = not member.heard and member.id in (self.controller.file_holders or ())
        return not member.loss and bool(member.unsaved or noted)

    def release_pods(self) -> None:
        """Give up the group's room, as far as that destroys no file."""
        if not any(map(self.holds_files, self.members)):
            self.controller.pods = pod_set.replace_all(self.controller.pods)
            return
        slots = [m.slot for m in self.members if m.slot is not None and not self.holds_files(m)]
        self.controller.pods = pod_set.replace(self.controller.pods, slots)

    def must_move_together(self, members: list[group.Member]) -> bool:
        one_node = self.spec.scaling_config.placement_strategy == "STRICT_PACK"
        return one_node and any(self.excludes(member.node) for member in members)

    def sound(self, members: list[group.Member]) -> list[group.Member]:
        """Those that are neither lost nor on a node that the job excludes."""
        excluded = self.excluded_nodes()
        return [m for m in members if not (m.loss or (excluded and m.node in excluded))]

    def sound_spares(self) -> list[group.Member]:
        """The warmest first."""
        if not self.spares:
            return []
        listed = set(self.controller.pods.spares)
        left = set(self.nodes_being_left())
        # A slow spare is better than none. But one that others must join would hold them there.
        if self.spec.scaling_config.placement_strategy != "STRICT_PACK":
            left -= {move.node for move in self.controller.slow_moves or ()}
        sound = (s for s in self.sound(self.spares) if s.id in listed and s.node not in left)
        return sorted(sound, key=lambda spare: (not spare.warm, not spare.ready, not spare.node))

    # The excluded nodes, which `failures.node_exclusion` chooses.

    def excludes(self, node: str | None) -> bool:
        return node in self.excluded_nodes()

    def excluded_nodes(self) -> list[str]:
        return [entry.name for entry in self.status.avoided_nodes or () if entry.strict]

    def barred_nodes(self) -> list[str]:
        """Those that stay excluded even if the job fits nowhere else."""
        is_off = self.spec.run_config.failure_config.check_nodes is False
        return [] if is_off else self.controller.barred_nodes or []

    def nodes_being_left(self) -> list[str]:
        return [entry.name for entry in self.status.avoided_nodes or () if entry.leaving]
