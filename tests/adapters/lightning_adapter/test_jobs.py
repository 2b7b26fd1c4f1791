"""A plain Lightning program under real agents: drains, kills, resizes and the status."""

import os
import signal

import torch

from tests.agent.workers.test_drains import drained, order_drain

ROWS = 20_000

PROGRAM = f"""
    import os, time
    import helpers, lightning, torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    ATTEMPT = 1 + sum((helpers.SHARED / f"ended-{{n}}").exists() for n in (1, 2))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.seen = torch.nn.Linear(1, 1), None

        def training_step(self, x):
            self.seen = self.seen or {{"first": self.global_step, "pid": os.getpid(), "rows": []}}
            self.seen["rows"] += x.tolist()
            self.seen["last"] = self.global_step + 1
            helpers.put(f"seen-{{ATTEMPT}}-{{self.global_rank}}", self.seen)
            time.sleep(0.02)
            self.log("train/left", 1e6 - self.global_step, logger=False)
            return self.net(x[:, None] / {ROWS}).pow(2).mean()

        def on_train_batch_end(self, *_):
            if self.global_step == 2 and self.global_rank == 0:
                self.trainer.save_checkpoint("alone.ckpt")
            elif self.global_step == 2:
                self.trainer.strategy.barrier()
            if self.seen and self.global_step == self.seen["first"] + 6:
                helpers.put(f"training-{{ATTEMPT}}")
                self.trainer.should_stop = ATTEMPT == int(os.environ["LAST"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    if __name__ == "__main__":
        trainer = lightning.Trainer(
            max_epochs=1,
            callbacks=[ModelCheckpoint("out", monitor="train/left", every_n_train_steps=5)],
            enable_progress_bar=False,
            logger=False,
            strategy=os.environ.get("STRATEGY", "auto"),
        )
        trainer.fit(Model(), torch.utils.data.DataLoader(range({ROWS}), 2, shuffle=True))
"""


def start(pods, tmp_path, count, **options):
    """Storage is a mount of its own, as in a pod."""
    runs = tmp_path / "runs"
    runs.mkdir()
    wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$0" && exec "$@"', str(runs)]
    storage = {"storage_path": str(runs), "pod_local_mounts": [], "wrapper": wrapper}
    return pods.script(PROGRAM, count, **storage, **options)


async def drain(group):
    """The state of rank 0's agent at the end, and what each rank has seen."""
    group.order_run()
    await group.get("training-1")
    order_drain(group)
    await drained(group)
    group.order_stop()
    [state, *_] = await group.ended()
    group.put("ended-1")
    return state, [await group.get(f"seen-1-{rank}") for rank in (0, 1)]


async def test_it_goes_on_through_a_drain_a_kill_and_two_resizes(pods, tmp_path):
    group = await start(pods, tmp_path, 2, env={"LAST": "3"})
    state, before = await drain(group)
    last, status = before[0]["last"], state.steps
    assert before[1]["last"] == last
    assert state.drain == "step"
    assert (status.source, status.step, status.total) == ("adapter", last, ROWS // 4)
    assert float(status.metrics["train/left"]) == 1e6 - (last - 1)
    assert status.checkpoint.step == last
    assert status.best_checkpoint.path.endswith(f"out/epoch=0-step={last // 5 * 5}.ckpt")
    assert not status.warnings

    group.order_run(2, only=[0], world_size=1, pod_count=1)
    await group.get("training-2")
    os.kill((await group.get("seen-2-0"))["pid"], signal.SIGKILL)
    await group[0].operator.wait_for(lambda state: state.attempt == 2 and state.failure)
    group[0].operator.order("stop", 2)
    await group[0].operator.ended(2)
    alone = await group.get("seen-2-0")
    assert alone["first"] == last

    group.put("ended-2")
    states = await group.run(3)
    assert all(state.succeeded for state in states), group.logs()
    after, status = await group.get("seen-3-1"), states[0].steps
    assert alone["last"] - 5 <= after["first"] <= alone["last"]
    assert after["first"] % 5 == 0
    assert status.resumed_from.endswith(f"step={after['first']}.ckpt")
    assert status.step == after["first"] + 6
    assert not status.warnings
    assert not {*after["rows"]} & {*before[0]["rows"], *before[1]["rows"]}
    [best] = (tmp_path / "runs/job-uid/workdir/out").iterdir()
    assert torch.load(best, weights_only=True)["global_step"] == status.step // 5 * 5


async def test_the_ranks_that_lightning_starts_drain_and_resume_too(pods, tmp_path):
    env = {"LAST": "2", "STRATEGY": "ddp"}
    group = await start(pods, tmp_path, 1, workers_per_pod=2, launch="PerPod", env=env)
    state, before = await drain(group)
    assert state.steps.step == before[0]["last"] == before[1]["last"]
    await group.succeed(2)
    after = await group.get("seen-2-1")
    assert after["first"] == before[1]["last"]
    assert not {*after["rows"]} & {*before[1]["rows"]}


REPORTS = """
    import helpers, lightning, torch
    from ray.train.lightning import RayTrainReportCallback

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(1, 1)

        def on_train_start(self):
            helpers.put("first", self.global_step)

        def training_step(self, x):
            assert self.global_step < 5 or (helpers.SHARED / "mended").exists()
            return self.net(x[:, None].float()).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def main():
        callbacks = [RayTrainReportCallback()]
        trainer = lightning.Trainer(max_epochs=4, callbacks=callbacks, enable_checkpointing=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(range(2)))
"""


async def test_what_rays_callback_has_reported_is_resumed_unasked(pods, tmp_path):
    group = await pods.function(REPORTS, storage_path=str(tmp_path / "runs"))
    [state] = await group.run()
    assert state.failure
    group.put("mended")
    [state] = await group.run(2)
    assert state.succeeded, group.logs()
    assert await group.get("first") == 4
    assert not state.steps.warnings
    assert len(list((tmp_path / "runs/job-uid").glob("checkpoint_2*"))) == 4
