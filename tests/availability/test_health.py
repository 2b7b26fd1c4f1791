"""The probes tell a blind operator from a sound one, and from an API server that is down."""

import contextlib

from tests.availability import proxy
from tests.availability.replicas import launch
from tests.e2e.cluster import JOBS, ROOT, WAITER, kubectl, wait_until

__all__ = ["launch"]

# A silent job would be news after a minute.
BUSY = """
import time

def main():
    while True:
        print("step", flush=True)
        time.sleep(1)
"""
IMPATIENT = """
from trainshed_operator.app import health
from trainshed_operator.runtime import watchdog
health.RESTART_AFTER_S = watchdog.STUCK_AFTER_S = 5
"""


def verdict(replica, path):
    """What is wrong, once something is."""
    return wait_until(lambda: replica.troubles(path), replica.log.read_text)


def test_blind_replicas_fail_their_probes_while_a_sound_one_is_quiet(launch, namespace):
    """Side by side, since each takes a minute."""
    sound = launch("sound")
    job = namespace.submit(code=BUSY)
    job.wait(state="Running")
    stalled, forbidden, outage = map(launch, ("stalled", "forbidden", "outage"))
    for replica in (stalled, forbidden, outage):
        replica.wait_until_ready()
    said, written, status = sound.records(), sound.proxy.writes(), job.status

    with contextlib.ExitStack() as faults:
        faults.enter_context(outage.proxy.spoiling(lambda call: 503))
        verdict(outage, "/readyz")  # so that it has been in trouble the longest
        faults.enter_context(stalled.proxy.spoiling(proxy.watches_of("pods", proxy.STALL)))
        faults.enter_context(forbidden.proxy.spoiling(proxy.watches_of("trainjobs", 403)))
        for path in ("/readyz", "/healthz"):
            assert verdict(stalled, path) == "cannot watch pods: the watch has stalled\n"
            assert verdict(forbidden, path) == "cannot watch trainjobs: it is forbidden (403)\n"
        assert "the API server is down" in verdict(outage, "/readyz")
        assert outage.get("/healthz").ok
        assert len(outage.records()) < 10
    assert sound.records() == said
    assert job.status == status
    assert sound.proxy.writes()[len(written) :] == []
    assert sound.get("/readyz").ok

    for replica in (stalled, forbidden, outage):
        replica.wait_until_ready()
        assert replica.get("/healthz").ok


def test_a_crd_that_is_deleted_is_named_and_found_again(launch, namespace):
    operator = launch("only")
    operator.wait_until_leading()
    try:
        kubectl("delete", "crd", "trainjobs.trainshed.dev")
        named = "trainjobs.trainshed.dev is not installed"
        wait_until(lambda: named in operator.troubles("/readyz"), operator.log.read_text)
    finally:
        kubectl("apply", "-f", str(ROOT / "crds"))
        wait_until(lambda: namespace.api.request("GET", f"{JOBS}/trainjobs").ok)
    namespace.signal("finish")
    namespace.submit(code=WAITER).wait(state="Finished")
    operator.wait_until_ready()


def test_a_leader_that_is_stuck_fails_liveness_until_it_moves(launch, namespace, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(IMPATIENT)
    operator = launch("only", PYTHONPATH=str(tmp_path))

    def fail_lists_once_leading(call):
        leads = any(each.is_on_lease and each.is_write for each in operator.proxy.calls)
        return 500 if leads and call.method == "GET" and call.path.endswith("trainjobs") else None

    with operator.proxy.spoiling(fail_lists_once_leading):
        operator.wait_until_leading()
        assert "cannot list the jobs" in verdict(operator, "/healthz")
    wait_until(lambda: operator.get("/healthz").ok)

    with operator.proxy.spoiling(lambda call: proxy.HANG if "/status" in call.path else None):
        job = namespace.submit(code=WAITER)
        assert verdict(operator, "/healthz") == f"a pass over {namespace.name}/job does not end\n"
        job.edit(ttlSecondsAfterFinished=60)
        wait_until(lambda: operator.total("trainshed_operator_queue_depth") == 1)
    job.wait(state="Running")
    wait_until(lambda: operator.get("/healthz").ok)
