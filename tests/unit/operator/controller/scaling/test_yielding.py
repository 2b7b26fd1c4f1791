"""Jobs that want the same room, on a scheduler that places their pods one by one."""

import dataclasses

import pytest

from tests.unit.operator.controller import cluster as simulated
from tests.unit.operator.controller.cluster import Cluster, split
from tests.unit.operator.controller.world import START_TIMEOUT_S
from trainshed_operator.api.status import Failures, State


def test_the_younger_of_two_partial_groups_gives_way_once_and_comes_back():
    cluster = Cluster(a=4, b=4)
    old, young = split(cluster)
    cluster.run(10)
    assert (old.status.state, young.status.failures) == (State.RUNNING, Failures(controller=1))
    assert young.status.last_failure.message == (
        "Released 4 of 6 pods: job old comes first, and needs the room"
    )
    cluster.run(60)
    assert (old.status.failures, young.status.failures) == (Failures(), Failures(controller=1))
    assert young.states[:4] == ["Initializing", "Scheduling", "Rescheduling", "Scheduling"]
    assert young.status.state is State.FINISHED


def test_giving_way_can_spend_the_last_retry():
    cluster = Cluster(a=4, b=4)
    old, young = split(cluster, controllerFailureLimit=0)
    cluster.run(10)
    assert (old.status.state, young.status.state) == (State.RUNNING, State.ERRORED)
    assert young.status.reason == "GaveWay"


def test_priority_comes_before_age():
    cluster = Cluster(a=4, b=4)
    old, young = split(cluster, priority=10)
    cluster.run(10)
    assert (young.status.state, old.status.failures) == (State.RUNNING, Failures(controller=1))


def test_age_is_by_creation_whichever_job_the_operator_saw_first():
    cluster = Cluster(a=4, b=4)
    seen_first, seen_second = split(cluster)
    seen_first.job = dataclasses.replace(seen_first.job, created="2030-01-01T00:00:09Z")
    seen_second.job = dataclasses.replace(seen_second.job, created="2030-01-01T00:00:08Z")
    cluster.run(10)
    assert seen_second.status.state is State.RUNNING


def test_no_name_crosses_a_namespace():
    cluster = Cluster(a=4, b=4)
    old, young = split(cluster)
    old.job = dataclasses.replace(old.job, namespace="secret")
    cluster.run(10)
    assert "a job in another namespace comes first" in young.status.last_failure.message


def test_a_queued_job_is_left_to_its_queue():
    cluster = Cluster(a=4, b=4)
    _, young = split(cluster)
    young.queueing = {"held": True}
    cluster.run(30)
    assert (young.status.failures, len(young.created)) == (Failures(), 6)


def test_a_partial_group_in_no_ones_way_waits_for_the_autoscaler():
    cluster = Cluster(a=4)
    job = cluster.submit("job", 6, controllerFailureLimit=0)
    cluster.run(START_TIMEOUT_S - 10)
    assert job.status.message.endswith("there would be room for only 4 of 6 pods")
    cluster.set_node("b", 4)
    cluster.run(2)
    assert (job.status.state, len(job.created)) == (State.RUNNING, 6)


def test_jobs_on_different_nodes_do_not_give_way_to_each_other():
    cluster = Cluster(a=4, b=4)
    for pool in "ab":
        cluster.submit(f"running-{pool}", 2, pool=pool)
        cluster.run(2)
    waiting = [cluster.submit(f"waiting-{pool}", 4, pool=pool) for pool in "ab"]
    cluster.run(60)
    assert [len(world.created) for world in waiting] == [4, 4]


def test_a_job_that_can_never_fit_lends_its_room_and_charges_no_one():
    cluster = Cluster(a=4, b=4)
    huge = cluster.submit("huge", 9, controllerFailureLimit=0)
    small = cluster.submit("small", 4, work_s=5, controllerFailureLimit=0)
    cluster.place(huge, 6)
    cluster.run(30)
    assert (small.status.state, huge.status.failures) == (State.FINISHED, Failures())
    assert (State.RESCHEDULING in huge.states, len(huge.unplaced())) == (True, 1)


def test_room_that_other_workloads_hold_is_not_hoped_for():
    cluster = Cluster(a=4, b=4)
    cluster.foreign["a"] = 2
    cluster.submit("large", 8)
    cluster.run(2)
    small = cluster.submit("small", 2)
    cluster.run(20)
    assert small.status.state is State.RUNNING


def test_a_large_job_keeps_its_place_while_it_waits_for_a_running_one():
    cluster = Cluster(a=4, b=4)
    cluster.submit("running", 2, work_s=60)
    cluster.run(2)
    large = cluster.submit("large", 8)
    cluster.run(2)
    small = cluster.submit("small", 1)
    cluster.run(40)
    assert small.status.message.endswith(
        "Insufficient gpu; job large comes first, and needs the room"
    )
    assert len(small.unplaced()) == 1, "the autoscaler must hear of it"
    assert len(large.created) == 8


def test_those_who_gave_way_wait_without_pods_and_come_back_in_order():
    cluster = Cluster(a=4, b=4)
    cluster.submit("running", 2, work_s=30)
    cluster.run(2)
    jobs = [cluster.submit(name, 7, work_s=10) for name in ("first", "second", "third")]
    for job in jobs:
        cluster.place(job, 2)
    cluster.run(20)
    assert jobs[2].status.message.startswith("Waiting without pods: job first")
    assert (jobs[1].pods, jobs[2].pods) == ({}, {})
    cluster.run(60)
    starts = [job.status.start_time for job in jobs]
    assert starts == sorted(starts)
    assert [job.status.failures.controller for job in jobs] == [0, 1, 1]


def test_after_a_timeout_the_others_get_time_to_take_the_room():
    cluster = Cluster(a=4)
    cluster.submit("running", 1)
    cluster.run(2)
    large = cluster.submit("large", 4)
    cluster.run(100)
    small = cluster.submit("small", 3)
    cluster.run(START_TIMEOUT_S - 95)
    assert (large.status.reason, small.status.state) == ("StartTimeout", State.RUNNING)


def test_an_elastic_job_leaves_new_room_to_an_older_one_and_then_grows():
    cluster = Cluster(a=4)
    old, elastic = cluster.submit("old", 4, work_s=10), cluster.submit("elastic", 1, 8)
    cluster.place(old, 3)
    cluster.place(elastic, 1)
    cluster.run(10)
    assert elastic.status.message.endswith("job old comes first, and needs the room")
    cluster.set_node("b", 1)
    cluster.run(3)
    assert (old.status.state, elastic.status.workers) == (State.RUNNING, 1)
    cluster.run(30)
    assert (elastic.status.workers, elastic.status.failures) == (5, Failures())


def test_a_running_job_that_is_edited_beyond_the_cluster_starves_no_one():
    cluster = Cluster(a=4, b=4)
    greedy = cluster.submit("greedy", 2)
    cluster.run(2)
    greedy.resize(20)
    cluster.run(2)
    small = cluster.submit("small", 4)
    cluster.run(20)
    assert (small.status.state, greedy.status.attempt) == (State.RUNNING, 1)


def test_in_random_contests_every_job_that_can_fit_finishes():
    releases = [simulated.check(seed) for seed in range(20)]
    assert any(releases), "no contest had a deadlock to break"


def test_a_job_that_can_never_fit_gives_way_to_one_that_a_queue_has_admitted():
    cluster = Cluster(a=8)
    admitted = cluster.submit("admitted", 2)
    admitted.edit(suspend=True)
    huge = cluster.submit("huge", 10, controllerFailureLimit=0)
    cluster.run(30)
    admitted.queueing = {"held": True, "exact_count": True}
    admitted.edit(suspend=False)
    cluster.run(300)
    assert (admitted.status.state, len(admitted.created)) == (State.RUNNING, 2)
    assert (huge.status.failures, len(huge.created)) == (Failures(), 20)


@pytest.mark.parametrize("most", [8, 20])
def test_a_job_that_can_never_fit_lets_a_running_one_grow(most):
    cluster = Cluster(a=8)
    cluster.foreign["a"] = 6
    elastic = cluster.submit("elastic", 2, most)
    cluster.run(10)
    cluster.foreign.clear()
    huge = cluster.submit("huge", 10, controllerFailureLimit=0)
    cluster.place(huge, 6)
    cluster.run(300)
    assert (elastic.status.workers, huge.status.failures) == (8, Failures())
    assert len(huge.created) == 20


def test_room_that_no_one_can_use_is_not_taken_and_released_over_and_over():
    cluster = Cluster(a=7)
    cluster.submit("elastic", 1, 4, gpus=4)
    cluster.run(10)
    huge = cluster.submit("huge", 10)
    cluster.run(2 * START_TIMEOUT_S)
    assert (huge.states.count(State.RESCHEDULING), huge.status.failures) == (2, Failures())


def test_a_job_that_can_fit_keeps_its_room_from_a_running_one_that_would_grow():
    cluster = Cluster(a=8)
    cluster.foreign["a"] = 6
    cluster.submit("elastic", 2, 8)
    cluster.run(10)
    cluster.foreign.clear()
    large = cluster.submit("large", 8)
    cluster.place(large, 6)
    cluster.run(60)
    assert len(large.created) == 8


def test_giving_way_again_to_the_same_job_after_a_restart_costs_nothing():
    cluster = Cluster(a=8)
    cluster.submit("running", 3, work_s=60)
    cluster.run(3)
    old = cluster.submit("old", 2, gpus=4, work_s=5)
    young = cluster.submit("young", 6, controllerFailureLimit=1)
    cluster.place(old, 1)
    cluster.place(young, 1)
    cluster.run(20)
    cluster.restart_operator()
    cluster.run(20)
    assert young.states.count(State.RESCHEDULING) == 2
    cluster.run(60)
    assert (young.status.state, young.status.failures) == (State.RUNNING, Failures(controller=1))
    assert young.status.controller.gave_way_to == []
