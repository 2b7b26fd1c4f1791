import prometheus_client
from prometheus_client.parser import text_string_to_metric_families

from tests.unit.operator.controller.world import Replicated, started
from trainshed.protocol.messages import WorkerTimes
from trainshed_operator.callbacks import metrics
from trainshed_operator.callbacks.dispatcher import Dispatcher
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.hooks import Hook


class Leader:
    def __init__(self):
        self.registry = prometheus_client.CollectorRegistry()
        self.factories = metrics.callbacks(self.registry)

    def adopt(self, world):
        dispatcher = Dispatcher(world.job, self.factories)
        dispatcher.open()
        return dispatcher

    def scrape(self):
        """By name and the value of the job's third label."""
        text = prometheus_client.generate_latest(self.registry).decode()
        return {
            (sample.name.removeprefix("trainshed_"), *other_labels(sample)): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }


def other_labels(sample):
    return [value for key, value in sample.labels.items() if key not in ("namespace", "trainjob")]


def follow(dispatcher, world):
    for _ in range(8):
        world.hooks = []
        actions = world.write()
        members = group.members(world.job, world.status, world.observe())
        hooks = [*map(Hook, world.hooks), Hook.AFTER_POLL]
        dispatcher.fire(hooks, world.job, members, None)
        world.act(actions)
    assert dispatcher.error is None


def test_a_new_leader_goes_on_from_the_status_and_no_label_is_an_agents():
    world = started(maxFailures=-1)
    for reason in ("Exception", "MadeUpByAnAgent"):
        world.fail(1, reason=reason)
        world.train(5)
    leader = Leader()
    leader.adopt(world)
    samples = leader.scrape()
    restarts = {key[1]: n for key, n in samples.items() if key[0] == "restarts_total"}
    assert {cause: n for cause, n in restarts.items() if n} == {"Exception": 1, "OtherFailure": 1}
    assert restarts["Hang"] == 0
    assert samples["failures_total", "worker"] == samples["recovery_seconds_count",] == 2
    assert "MadeUp" not in str(samples)


def test_a_deleted_job_takes_its_series_along_but_not_its_namesakes():
    leader, world = Leader(), started()
    old, new = leader.adopt(world), leader.adopt(world)
    old.close()
    assert leader.scrape()["controller_state", "Running"] == 1
    new.close()
    assert leader.scrape() == {}


def test_steps_and_a_bounded_few_of_the_programs_metrics_have_series():
    leader, world = Leader(), started()
    dispatcher = leader.adopt(world)
    hostile = 'a"} 1\n\\'
    for batch in range(3):
        logged = {hostile: "2", "note": "text", "train/loss": "0.5"}
        logged |= {f"m{batch}-{number}": "1" for number in range(10)}
        world.train(10, total=100, source="adapter", metrics=logged)
        follow(dispatcher, world)
        samples = leader.scrape()
    assert (samples["step",], samples["total_steps",], samples["loss",]) == (30, 100, 0.5)
    assert samples["estimated_end_timestamp_seconds",] == world.now.timestamp() + 70
    assert (samples["metric", hostile], ("metric", "note") in samples) == (2, False)
    assert sum(key[0] == "metric" for key in samples) <= metrics.MAX_METRICS


def test_only_the_first_ranks_have_series(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_RANKS", 1)
    leader, world = Leader(), Replicated(groups=2)
    for rank in (0, 1):
        world.tell(world.name(rank), worker_times=[WorkerTimes(rank=rank, report_s=1)])
    follow(leader.adopt(world), world)
    assert [key[1] for key in leader.scrape() if key[0] == "report_blocked_seconds_total"] == ["0"]


def test_a_ranks_time_runs_on_when_its_replica_group_is_replaced():
    leader, world = Leader(), Replicated(groups=2)
    dispatcher = leader.adopt(world)

    def tell(*totals):
        for rank, total in enumerate(totals):
            world.tell(world.name(rank), worker_times=[WorkerTimes(rank=rank, report_s=total)])
        follow(dispatcher, world)
        return [leader.scrape()["report_blocked_seconds_total", rank] for rank in "01"]

    assert tell(10, 10) == [10, 10]
    world.fail(1)
    follow(dispatcher, world)
    assert tell(11, 2) == [11, 12]
    assert tell(float("nan"), float("inf")) == [11, 12]
