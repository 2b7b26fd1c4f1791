import os

import common
import faults
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Average(lightning.Callback):
    def __init__(self):
        self.weights = torch.zeros(8, 8)

    def on_train_batch_end(self, trainer, module, *_):
        self.weights.lerp_(module.net.layers[0].weight.detach(), 0.1)

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


def program(habit=None, accumulation=1, workers=0):
    means = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.heard = common.Net(), 0

        def training_step(self, batch):
            loss = self.net.loss(batch["x"], self.global_step, habit)
            self.log("loss", loss, on_epoch=True, sync_dist=False, batch_size=2)
            return loss

        def validation_step(self, batch):
            loss = self.net.loss(batch["x"], self.global_step, habit)
            self.log("val", loss, sync_dist=True, batch_size=8)

        def on_before_optimizer_step(self, _):
            faults.at("update", self.global_step + 1)

        def on_train_batch_end(self, outputs, batch, index):
            assert (outputs["loss"].numel(), len(batch["x"])) == (1, 2)
            if (index + 1) % accumulation == 0:
                self.net.after_step(self.global_step, self.global_rank, habit)

        def on_train_epoch_end(self):
            means.append(str(self.trainer.callback_metrics["loss_epoch"].item()))

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.net.layers.parameters(), lr=0.01)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def train():
        size, average = int(os.environ["WORLD_SIZE"]), Average()
        lightning.seed_everything(0)
        model, saving = Model(), ModelCheckpoint("out", every_n_train_steps=4, save_top_k=-1)
        trainer = lightning.Trainer(
            accelerator="cpu",
            strategy="ddp",
            devices=1,
            num_nodes=size,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            max_steps=common.STEPS,
            accumulate_grad_batches=accumulation,
            val_check_interval=5 * accumulation,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            callbacks=[saving, *[average] * (habit == "averages")],
        )
        torch.manual_seed(int(os.environ["RANK"]))

        def save(value, *rest, save=torch.save, **options):
            if "optimizer_states" in value:
                faults.at("save", trainer.global_step)
            save(value, *rest, **options)

        torch.save = save
        rows, loader = common.Rows(12 * accumulation * size), torch.utils.data.DataLoader
        trainer.fit(
            model, loader(rows, 2, shuffle=True, num_workers=workers), loader(common.Rows(16), 8)
        )
        return faults.digest(model.state_dict() | average.state_dict()), means[-1]

    return train


faults.main(
    program, common.CASES | {"with a saved average": common.one("hook", 7, 0, habit="averages")}
)
