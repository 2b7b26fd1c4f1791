"""A model of nodes' devices and links, and of the agents that measure them in a check."""

import collections
import dataclasses

from tests.unit.operator.controller.world import World
from trainshed.protocol.checks import Checks, Device, Reading
from trainshed.protocol.messages import Preparation

FAST = 1e9
SLOW, DOWN = FAST / 20, 0


class Hardware:
    """`links` and `devices` hold what is wrong, by the name of a pod or of a node."""

    def __init__(self, devices_per_pod=1):
        self.links = {}
        self.devices = {}  # the pod's last one is so
        self.noise = lambda round_: 1
        self._count = devices_per_pod

    def measure(self, round_, partners, nodes):
        """The reading of each pod in `partners`. Tests at one time share their nodes' links."""
        pairs = [{nodes[pod], nodes[other]} for pod, other in partners.items() if other]
        crowds = collections.Counter(node for pair in pairs for node in pair)
        devices = {pod: self._devices(round_, pod, nodes[pod]) for pod in partners}
        readings = {}
        for pod, other in partners.items():
            readings[pod] = Reading(round=round_, devices=devices[pod])
            if not other or any(one.error for one in devices[pod] + devices.get(other, [])):
                continue
            ends = nodes[pod], nodes[other]
            is_local = ends[0] == ends[1]
            sound = 10 * FAST if is_local else 2 * FAST / max(crowds[node] for node in ends)
            parts = (pod, other) if is_local else (pod, other, *ends)
            share = min(self.links.get(part, FAST) for part in parts) / FAST
            speed = (min(sound, FAST) * share if share < 1 else sound) * self.noise(round_)
            error = None if speed else "timed out"
            readings[pod] = dataclasses.replace(
                readings[pod], partner=other, speed=speed, error=error
            )
        return readings

    def _devices(self, round_, pod, node):
        speeds = (1e12 * (self.noise(round_) or 1) for _ in range(self._count))
        found = [Device(name="L4", is_gpu=True, speed=speed) for speed in speeds]
        fault = self.devices.get(pod) or self.devices.get(node) or {}
        return [*found[:-1], dataclasses.replace(found[-1], **fault)]


class CheckingWorld(World):
    """Its agents can check their nodes, and answer when `measure` is called."""

    def __init__(self, *args, **options):
        self.hardware = Hardware()
        self.trials = {}  # the latest of each pod
        self.frozen = set()
        self.copies = {}  # of saves, by pod
        super().__init__(*args, **options)

    def boot(self, name, node="node"):
        super().boot(name, node)
        self.tell(name, preparation=Preparation(checks=Checks(stage="ready")))

    def deliver(self, name, order):
        before = self.agents.get(name)
        super().deliver(name, order)
        if before and name in self.agents and name not in self.deaf:
            if self.agents[name].state.preparation != before.state.preparation:
                self.tell(name, preparation=before.state.preparation)  # it outlives attempts
            if order.trial:
                assert before.state.phase != "running", "a check beside the workers"
                self.trials[name] = order.trial

    def measure(self):
        """The agents answer the trials that they have."""
        trials, self.trials = self.trials, {}
        nodes = collections.defaultdict(str, {name: pod.node for name, pod in self.pods.items()})
        partners = {name: trial.partner and trial.partner.pod for name, trial in trials.items()}
        readings = self.hardware.measure(0, partners, nodes)
        for name in trials.keys() & self.agents.keys() - self.frozen - self.deaf:
            trial, told = trials[name], self.agents[name].state.preparation.checks
            earlier = told.readings if told.check == trial.check else []
            if all(one.round < trial.round for one in earlier):
                reading = dataclasses.replace(readings[name], round=trial.round)
                so_far, copies = [*earlier, reading], self.copies.get(name, [])
                told = Checks(stage="ready", check=trial.check, readings=so_far, copies=copies)
                self.tell(name, preparation=Preparation(checks=told))
