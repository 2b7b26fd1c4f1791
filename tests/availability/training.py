"""A job that logs every step, so that a lost or repeated one shows."""

from tests.e2e.cluster import wait_until

WORKERS = 2
CODE = """
import itertools, time
import probe, trainshed

def main():
    for step in itertools.count():
        trainshed.report({"step": step})  # a barrier, so the pods must also reach each other
        with open(f"/shared/steps-{probe.rank()}", "a") as log:
            print(step, file=log)
        time.sleep(0.2)
"""


class Training:
    def __init__(self, namespace, **spec):
        self._shared = namespace.shared
        # With a budget, a restart would show as one, and not as the job's end.
        retries = {"failureConfig": {"maxFailures": 3}}
        self.job = namespace.submit(code=CODE, workers=WORKERS, runConfig=retries, **spec)
        self.job.wait(state="Running")
        self._pods = self._pod_uids()
        self.wait_for_steps()

    def steps(self, rank=0):
        path = self._shared / f"steps-{rank}"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def wait_for_steps(self):
        """Needs neither an operator nor the API server."""
        goal = len(self.steps()) + 5
        wait_until(lambda: len(self.steps()) >= goal)

    def assert_undisturbed(self):
        """Once an operator has heard from it again, it is still in its first run."""
        self.wait_for_steps()
        latest = self.steps()[-1]
        status = self.job.wait(
            lambda status: int(status.get("metrics", {}).get("step", -1)) > latest, reason="Running"
        )
        assert status["attempt"] == 1
        assert status["failures"] == {"worker": 0, "controller": 0, "preemption": 0}
        assert self._pod_uids() == self._pods, self.job.events()
        for steps in map(self.steps, range(WORKERS)):
            assert len(steps) > latest
            assert steps == list(range(len(steps)))

    def _pod_uids(self):
        return [pod["metadata"]["uid"] for pod in self.job.pods()]
