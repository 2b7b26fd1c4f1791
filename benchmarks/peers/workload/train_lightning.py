"""A plain Lightning program, with dropout, shuffling and 100 ms steps."""

import os
import time

import ballast
import lightning
import steplog
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
        self.due = None
        ballast.add_to(self)

    def training_step(self, x):
        self.due = time.monotonic() + steplog.step_seconds(0.1)
        loss = (self.net(x) - x.sin().sum(1, keepdim=True)).pow(2).mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


class Steps(lightning.Callback):
    """The module's own hook comes after the step's save, which its sleep would then hide."""

    def on_train_batch_end(self, trainer, model, *_):
        steplog.stepped(trainer.global_rank, trainer.global_step, model.due)
        model.due = None
        trainer.should_stop = trainer.global_step >= steplog.last_step()


def main(saver=ModelCheckpoint):
    lightning.seed_everything(0)
    per_pod, world = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
    every = steplog.CHECKPOINT_EVERY
    last = "link" if ballast.MIB else True  # a large checkpoint is not written twice
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=per_pod,
        num_nodes=world // per_pod,
        max_steps=100_000,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[Steps(), saver("out", every_n_train_steps=every, save_last=last)],
    )
    model = Regression()
    trainer.fit(model, DataLoader(torch.randn(296, 8), 4, shuffle=True), ckpt_path="last")
    steplog.finished(trainer.global_rank, model)


if __name__ == "__main__":
    main()
