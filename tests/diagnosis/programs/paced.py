"""Four kinds of program whose start, steps, saves and evaluations are sleeps, by their own clock.

The first attempt saves at step 15, and rank 0 kills itself after step 22. If the test has signalled
`drain`, it waits for the test before that save instead.
"""

import contextlib
import os
import sys
import tempfile
import time

import probe

STEPS, SAVE_EVERY, LAST_BEFORE_KILL = 30, 15, 22
SECONDS = {"start": 2, "step": 0.2, "save": 1.5, "evaluation": 1}

ATTEMPT, spans = probe.start(), []


def spend(kind):
    began = time.time()
    time.sleep(SECONDS[kind])
    spans.append([kind, began, time.time()])
    if probe.rank() == 0:
        probe.note(f"spans-{ATTEMPT}", spans)


def step(done):
    if (ATTEMPT, done) == (1, SAVE_EVERY - 1) and (probe.SHARED / "drain").exists():
        probe.wait("draining")
    if (ATTEMPT, done) == (1, LAST_BEFORE_KILL):
        began = time.time()
        probe.wait("kill" if probe.rank() == 0 else "never")
        probe.note("spans-1", [*spans, ["evaluation", began, time.time()]])
        os.kill(os.getpid(), 9)
    if done == SAVE_EVERY + 3:
        spend("evaluation")
    spend("step")


class Slow:
    def __reduce__(self):
        spend("save")
        return int, ()


def with_torch_save():
    import torch

    model = torch.nn.Linear(1, 1)
    optimizer, done = torch.optim.Adam(model.parameters()), 0
    with contextlib.suppress(FileNotFoundError):
        state, done, _ = torch.load("last.pt", weights_only=False)
        optimizer.load_state_dict(state)
    while done < STEPS:
        step(done)
        model(torch.ones(1)).backward()
        optimizer.step()
        if (done := done + 1) % SAVE_EVERY == 0:
            torch.save([optimizer.state_dict(), done, Slow()], "last.pt")


def with_report():
    import trainshed

    def upload(checkpoint, name):
        spend("save")
        path = trainshed.get_context().get_storage().build_checkpoint_path_from_name(name)
        return trainshed.Checkpoint(checkpoint.to_directory(path))

    for done in range(SAVE_EVERY if trainshed.get_checkpoint() else 0, STEPS):
        step(done)
        checkpoint = None
        if (done + 1) % SAVE_EVERY == 0 and probe.rank() == 0:
            checkpoint = trainshed.Checkpoint(tempfile.mkdtemp())
            open(os.path.join(checkpoint.path, "state"), "w").close()
        trainshed.report({}, checkpoint, checkpoint_upload_fn=upload)


def with_transformers():
    import torch
    import transformers

    class Trainer(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            step(self.state.global_step)
            return model(inputs["input"]).sum()

        def save_model(self, *args, **kwargs):
            spend("save")
            super().save_model(*args, **kwargs)

    arguments = transformers.TrainingArguments(
        "out", max_steps=STEPS, save_steps=SAVE_EVERY, use_cpu=True, report_to="none"
    )
    rows = [{"input": torch.ones(1)}] * 1000
    Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=rows).train()


def with_lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            step(self.global_step)
            return self.layer(batch).sum()

        def on_save_checkpoint(self, _):
            spend("save")

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint("out", every_n_train_steps=SAVE_EVERY)
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=STEPS, logger=False, enable_progress_bar=False, callbacks=saver
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(1000, 1)))


spend("start")
globals()[f"with_{sys.argv[1]}"]()
