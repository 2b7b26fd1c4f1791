"""A store that stops answering holds jobs up, and costs them nothing."""

import urllib.parse

from tests.e2e.cluster import dropping
from tests.e2e.test_checkpoints import TRAINER
from tests.support import s3

UNTIL_GO = """while not (probe.SHARED / "go").exists():
                trainshed.report(metrics)
                probe.time.sleep(0.2)"""


def test_jobs_wait_for_s3_at_a_save_and_at_their_end_and_spend_nothing(jobs, tmp_path):
    with s3.serve(tmp_path, urllib.parse.urlsplit(jobs.api.server).hostname) as server:
        env = [{"name": name, "value": value} for name, value in server.environment().items()]
        # Until the test lets it go on, the program shows progress.
        code = TRAINER.replace('probe.wait("go")', UNTIL_GO)
        both = [
            jobs.submit(
                name,
                code=code,
                workers=1,
                image=None,
                env=env,
                trainLoopConfig={"steps": steps, "wait_at": 1},
                runConfig={
                    "storagePath": f"s3://{s3.BUCKET}/e2e",
                    "failureConfig": {"hangTimeoutS": 8},
                },
            )
            for name, steps in [("saving", 2), ("ending", 1)]
        ]
        for job in both:
            job.wait(lambda status: "checkpoint" in status)
        with dropping("INPUT", "--protocol", "tcp", "--dport", server.endpoint.split(":")[1]):
            jobs.signal("go")
            for job in both:
                job.wait(reason="WaitingForStorage")
        for job, last in zip(both, ["step-2", "step-1"], strict=True):
            status = job.wait(state="Finished")
            assert (status["attempt"], "lastFailure" in status) == (1, False)
            assert status["checkpoint"]["path"].endswith(last)
