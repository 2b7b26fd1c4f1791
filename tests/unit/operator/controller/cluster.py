"""Several jobs on a few nodes: their real controllers and queue, and a careless scheduler."""

import dataclasses
import datetime
import multiprocessing
import random
import sys

from tests.unit.operator.controller.world import EPOCH, EVICTED, World
from trainshed_operator.api.status import TERMINAL_STATES, Phase, State
from trainshed_operator.controller.admission import fit, queue
from trainshed_operator.controller.core.observation import Stage


@dataclasses.dataclass
class Tenant:
    world: World
    needs: fit.Needs
    work_s: float  # of training, at whatever size

    @property
    def gpus(self):
        return dict(self.needs.requests)["gpu"]


class Cluster:
    def __init__(self, seed=0, **gpus_by_node):
        self.random = random.Random(seed)
        self.now = EPOCH
        self.tenants = {}
        self.nodes = {}
        self.foreign = {}  # GPUs by node that other workloads hold
        self.queue = queue.AdmissionQueue()
        for name, gpus in gpus_by_node.items():
            self.set_node(name, gpus)

    def set_node(self, name, gpus):
        """Pods that no longer fit are evicted."""
        self.nodes[name] = fit.Node(name=name, allocatable={"gpu": gpus}, labels={"pool": name})
        self.queue.note_node(self.nodes[name])
        for tenant in self.tenants.values():
            for pod in list(tenant.world.pods.values()):
                if pod.node == name and pod.stage is not Stage.ENDED and self.free(name) < 0:
                    tenant.world.lose(pod.name, EVICTED)

    def submit(self, name, *counts, gpus=1, work_s=1e9, priority=0, pool=None, **failure_config):
        world = World(**failure_config)
        world.job = dataclasses.replace(world.job, name=name, uid=f"{len(self.tenants):06}")
        world.resize(*counts, elasticResizeMonitorIntervalS=5)
        terms = ((fit.Requirement("pool", "In", (pool,)),),) if pool else ((),)
        needs = fit.Needs(requests=(("gpu", gpus),), priority=priority, terms=terms)
        self.tenants[name] = Tenant(world, needs, work_s)
        return world

    def free(self, node):
        held = sum(
            tenant.gpus
            for tenant in self.tenants.values()
            for pod in tenant.world.pods.values()
            if pod.node == node and pod.stage is not Stage.ENDED
        )
        return self.nodes[node].allocatable["gpu"] - held - self.foreign.get(node, 0)

    def place(self, world, pods):
        """Fix the outcome of a race: this many of a job's pods get room before any other's."""
        tenant = self.tenants[world.job.name]
        self._reconcile(tenant)
        for name in world.unplaced()[:pods]:
            self._schedule(tenant, name)
        self.now += datetime.timedelta(milliseconds=1)

    def restart_operator(self):
        self.queue = queue.AdmissionQueue()
        for node in self.nodes.values():
            self.queue.note_node(node)
        for tenant in self.tenants.values():
            tenant.world.position, tenant.world.watched_since = queue.Position(), self.now
            self._reconcile(tenant)

    def run(self, seconds, until=lambda: False):
        for _ in range(seconds):
            if until():
                return
            self.now += datetime.timedelta(seconds=1)
            live = [t for t in self.tenants.values() if t.world.status.state not in TERMINAL_STATES]
            positions = self.queue.review(self.now)
            for tenant in live:
                tenant.world.position = positions.get(tenant.world.job.uid, queue.Position())
                self._train(tenant)
                self._reconcile(tenant)
            pending = [(tenant, name) for tenant in live for name in tenant.world.unplaced()]
            self.random.shuffle(pending)
            for tenant, name in pending:
                self._schedule(tenant, name)

    def _reconcile(self, tenant):
        world = tenant.world
        world.now = self.now
        world.settle()
        self.queue.note(world.job.uid, world.claim, self.now)

    def _schedule(self, tenant, name):
        suitable = (node for node in self.nodes.values() if fit.capacity(tenant.needs, node))
        nodes = [node.name for node in suitable if self.free(node.name) >= tenant.gpus]
        tenant.world.change(name, needs=tenant.needs)
        if nodes:
            tenant.world.boot(name, self.random.choice(nodes))
        else:
            tenant.world.turn_down(name)

    def _train(self, tenant):
        world = tenant.world
        world.reach_checkpoint()
        if world.status.state is State.RUNNING and world.status.controller.phase is Phase.TRAINING:
            tenant.work_s -= 1
            if tenant.work_s <= 0:
                world.succeed()


def split(cluster, **younger):
    """Two jobs of six pods that hold four each."""
    old = cluster.submit("old", 6, work_s=20)
    young = cluster.submit("young", 6, work_s=20, **younger)
    cluster.place(old, 4)
    cluster.place(young, 4)
    return old, young


def check(seed, jobs=8):
    """Jobs of mixed sizes, one too large, on nodes that come and go: all that can fit finish.

    They must do so before any start timeout, which alone would break a deadlock too.
    """
    cluster = Cluster(seed, a=4, b=4)
    chance, feasible = cluster.random, []
    too_large = chance.randrange(jobs)
    for number in range(jobs):
        gpus = chance.choice([1, 1, 2, 3, 4])
        most = 2 * (4 // gpus)
        if number == too_large:
            cluster.submit("too-large", most + 1, gpus=gpus)
        else:
            least = chance.randint(1, most)
            counts = chance.choice([(least,), (least,), (least, least + 2)])
            work_s = chance.randint(1, 10)
            feasible.append(cluster.submit(f"job{number}", *counts, gpus=gpus, work_s=work_s))
        cluster.run(chance.choice([0, 0, 0, 1, 5]))
        if chance.random() < 0.2:
            cluster.set_node("b", chance.choice([0, 2, 4]))
        if chance.random() < 0.1:
            cluster.restart_operator()
    cluster.set_node("b", 4)

    def unfinished():
        return [w for w in feasible if w.status.state is not State.FINISHED]

    cluster.run(500, until=lambda: not unfinished())
    assert not unfinished(), f"seed {seed}: {[w.status.message for w in unfinished()]}"
    return sum(world.status.failures.controller for world in feasible)


if __name__ == "__main__":
    contests = int(sys.argv[1])
    with multiprocessing.Pool() as pool:
        releases = sum(pool.imap_unordered(check, range(contests), chunksize=20))
    print(f"in {contests} contests every job that could fit finished, after {releases} releases")
