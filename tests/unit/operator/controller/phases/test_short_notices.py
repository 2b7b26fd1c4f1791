"""Drains whose pods last less long than the job would wait, and limits that end a pod."""

import dataclasses
import datetime

import pytest

from tests.unit.operator.controller.world import EVICTED, OOM_KILLED, started
from trainshed_operator.api.status import Failures, State
from trainshed_operator.controller.core.observation import NodeNotice
from trainshed_operator.workers.observing import node_notices


def seconds(count):
    return datetime.timedelta(seconds=count)


def on_spot(world, notice):
    observe, notices = world.observe, {world.pods[world.name(1)].node: notice}

    def with_notices():
        pods = world.pods | node_notices.reclaimed(world.pods, notices)
        return dataclasses.replace(observe(), pods=pods, notices=notices)

    world.observe = with_notices


def test_a_deletions_own_grace_period_is_the_deadline_until_it_has_passed():
    world = started()
    began = world.now
    world.change(world.name(1), loss=EVICTED, deleted_by=began + seconds(10))
    assert world.settle().drain.deadline == began + seconds(10)
    assert world.notices[world.name(0)].deadline == (began + seconds(10)).timestamp()
    assert world.wake_at <= began + seconds(10)
    assert world.wait(10).drain.deadline == began + seconds(120)  # the others may be saving


def test_a_nodes_shutdown_gives_only_its_notice():
    world = started()
    on_spot(world, NodeNotice(15))
    end = world.now + seconds(15)
    world.tell(world.name(1), phase="terminating")
    world.settle()
    assert world.wait(5).drain.deadline == end
    assert world.notices[world.name(0)].deadline == end.timestamp()


def test_a_suspension_on_a_spot_node_is_in_no_hurry():
    world = started()
    on_spot(world, NodeNotice(15))
    world.edit(suspend=True)
    assert world.settle().drain.deadline is None


def test_the_end_of_a_pod_whose_workers_have_finished_hurries_no_one():
    world = started()
    on_spot(world, NodeNotice(15))
    world.succeed(1)
    world.evict(world.name(1))
    world.edit(suspend=True)
    assert world.settle().drain.deadline is None


def test_a_node_that_is_reclaimed_is_left_at_a_checkpoint():
    world = started()
    leaving = world.name(1)
    on_spot(world, NodeNotice(120, given_at=world.now - seconds(20)))
    status = world.settle()
    assert (status.state, status.drain.deadline) == (State.PREEMPTING, world.now + seconds(100))
    world.reach_checkpoint()
    assert world.settle().failures == Failures(preemption=1)
    assert world.name(1) != leaving


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"karpenter.sh/capacity-type": "on-demand"}, None),
        ({"karpenter.sh/capacity-type": "spot"}, (120, True)),
        ({"cloud.google.com/gke-preemptible": "true"}, (15, False)),
        ({"cloud.google.com/gke-spot": "true", node_notices.LABEL: "105"}, (105, False)),
        ({"cloud.google.com/gke-spot": "true", node_notices.LABEL: "long"}, (15, False)),
    ],
)
def test_what_a_node_that_is_being_deleted_gives(labels, expected):
    metadata = {"labels": labels, "deletionTimestamp": "2030-01-01T00:00:00Z"}
    notice = node_notices.of_node({"metadata": metadata})
    assert (notice and (notice.seconds, bool(notice.given_at))) == expected


@pytest.mark.parametrize("whole_pod", [True, False])
def test_a_kill_at_a_limit_that_the_job_did_not_set_names_that_limit(whole_pod):
    world = started()
    world.change(world.name(0), imposed_limits=(("cpu", "500m"), ("memory", "512Mi")))
    [warning] = world.settle().warnings
    assert "throttled at 500m of CPU and are killed at 512Mi of memory" in warning
    if whole_pod:
        world.change(world.name(0), loss=OOM_KILLED)
    else:
        world.fail(0, "was killed by SIGKILL", reason="Signal")
    assert "policy limits it to 512Mi" in world.wait(60).last_failure.message
