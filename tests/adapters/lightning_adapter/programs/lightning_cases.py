"""Plain Lightning programs. Each case returns its Trainer, and notes what happens in `events`."""

import importlib
import os
import random

import numpy
import torch
import torch.distributed.fsdp
import torchmetrics
from torch.utils import data

pl = importlib.import_module(os.environ["PACKAGE"])
ModelCheckpoint = pl.callbacks.ModelCheckpoint
schedulers = torch.optim.lr_scheduler

WORLD = int(os.environ["WORLD_SIZE"])
BATCHES = 4  # in an epoch

events = []
loaded = []


class Samples(data.Dataset):
    def __init__(self, batches=BATCHES, noisy=False):
        self.rows = torch.randn(batches * 2 * WORLD, 4, generator=torch.Generator().manual_seed(1))
        self.noisy = noisy
        self.own = numpy.random.default_rng(2)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        loaded.append(index)
        if not self.noisy:
            return self.rows[index]
        noise = random.random() + numpy.random.rand() + self.own.random()
        return self.rows[index] + torch.rand(4) + noise


class Stream(data.IterableDataset):
    def __iter__(self):
        order = list(range(BATCHES * 2 // getattr(data.get_worker_info(), "num_workers", 1)))
        random.shuffle(order)
        return (torch.rand(4) + index for index in order)


class Resumable:
    """A loader with a state of its own, which differs by rank."""

    def __init__(self):
        self.drawn = 100 * int(os.environ["RANK"])

    def __len__(self):
        return BATCHES

    def __iter__(self):
        while True:
            self.drawn += 1
            yield torch.randn(2, 4, generator=torch.Generator().manual_seed(self.drawn))

    def state_dict(self):
        return {"drawn": self.drawn}

    def load_state_dict(self, state):
        self.drawn = state["drawn"]


def shuffled(dataset=None, **options):
    return data.DataLoader(Samples() if dataset is None else dataset, 2, shuffle=True, **options)


class Model(pl.LightningModule):
    def __init__(self, lr=0.05, schedule=None):
        super().__init__()
        self.lr, self.schedule = lr, schedule
        layers = [torch.nn.Linear(4, 33), torch.nn.BatchNorm1d(33), torch.nn.Dropout(0.3)]
        self.net = torch.nn.Sequential(*layers, torch.nn.Linear(33, 1))

    def loss(self, batch):
        x = sum(batch) if isinstance(batch, list) else batch
        return (self.net(x) - x.sin().sum(1, keepdim=True)).pow(2).mean()

    def training_step(self, batch, index):
        events.append(("batch", self.current_epoch, index, self.global_step))
        loss = self.loss(batch)
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True, batch_size=2)
        return loss

    def validation_step(self, batch):
        self.log("val", self.loss(batch) + torch.rand(()) / 100, sync_dist=True, batch_size=2)

    def on_validation_epoch_end(self):
        if not self.trainer.sanity_checking:
            events.append(("validation", self.global_step))

    def on_train_epoch_end(self):
        events.append(("epoch", self.current_epoch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.lr)
        if not self.schedule:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": self.schedule(self, optimizer)}


def fit(model=None, train=None, validate=False, ckpt_path=None, trainer=None, **options):
    trainer = trainer or make_trainer(**options)
    if validate is True:
        validate = data.DataLoader(Samples(2), 2)
    train = shuffled() if train is None else train
    trainer.fit(model or Model(), train, validate or None, ckpt_path=ckpt_path)
    return trainer


def make_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    limit = {} if "max_steps" in options else {"max_epochs": 2}
    return pl.Trainer(**{"accelerator": "cpu"} | quiet | limit | options)


def by_steps(steps, **options):
    return [ModelCheckpoint(every_n_train_steps=steps, **options)]


def plateau(monitor, interval="epoch"):
    def schedule(_, optimizer):
        scheduler = schedulers.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
        return {"scheduler": scheduler, "monitor": monitor, "interval": interval}

    return schedule


def defaults():
    trainer = pl.Trainer(accelerator="cpu", max_epochs=2)
    return fit(trainer=trainer, validate=True)


def no_checkpoints():
    return fit(max_steps=6, enable_checkpointing=False)


def last_by_choice():
    callbacks = [ModelCheckpoint("out", save_last=True)]
    return fit(max_steps=10, callbacks=callbacks, ckpt_path="last")


def linked_last():
    return fit(callbacks=by_steps(2, save_last="link"), ckpt_path="last", validate=True)


def step_schedule_with_accumulation():
    def schedule(model, optimizer):
        total = model.trainer.estimated_stepping_batches
        return {"scheduler": schedulers.OneCycleLR(optimizer, 0.1, total), "interval": "step"}

    train = shuffled(Samples(5))
    return fit(Model(schedule=schedule), train, accumulate_grad_batches=2, callbacks=by_steps(2))


def epoch_schedule():
    model = Model(schedule=lambda _, optimizer: schedulers.StepLR(optimizer, 1, 0.5))
    return fit(model, callbacks=by_steps(2, save_top_k=-1))


def plateau_of_the_epochs_mean():
    model = Model(schedule=plateau("loss_epoch"))
    return fit(model, max_epochs=3, callbacks=[*by_steps(3), ModelCheckpoint()])


def best_two_within_epochs():
    callbacks = [ModelCheckpoint(monitor="val", save_top_k=2, save_last=True)]
    model = Model(schedule=plateau("val"))
    options = {"val_check_interval": 0.5, "logger": pl.loggers.CSVLogger("logs")}
    return fit(model, validate=True, max_epochs=3, callbacks=callbacks, **options)


def saves_between_steps():
    return fit(validate=True, accumulate_grad_batches=2, val_check_interval=3)


def early_stop():
    stop = pl.callbacks.EarlyStopping("val", patience=1, min_delta=100)
    return fit(validate=True, max_epochs=9, callbacks=[stop])


def early_stop_within_an_epoch():
    stop = pl.callbacks.EarlyStopping("val", patience=2, min_delta=100)
    return fit(validate=True, max_epochs=9, val_check_interval=2, callbacks=[stop])


def random_transforms():
    generator = torch.Generator().manual_seed(3)
    return fit(train=shuffled(Samples(noisy=True), generator=generator), callbacks=by_steps(3))


def workers():
    return fit(train=shuffled(Samples(noisy=True), num_workers=2), max_steps=6)


def persistent_workers():
    options = {"num_workers": 2, "persistent_workers": True}
    validate = data.DataLoader(Samples(1), 2, num_workers=1, persistent_workers=True)
    return fit(train=shuffled(Samples(3, noisy=True), **options), validate=validate)


def stream():
    return fit(train=data.DataLoader(Stream(), 2), validate=True, callbacks=by_steps(2))


def stream_in_workers():
    loader = data.DataLoader(Stream(), 2, num_workers=2, persistent_workers=True)
    return fit(train=loader, max_steps=6)


def stateful_loader():
    return fit(train=Resumable(), callbacks=by_steps(3))


def cycling_loaders():
    return fit(train=[shuffled(Samples(2, noisy=True)), shuffled(Samples(5))], max_steps=8)


def reloading_data_module():
    class Module(pl.LightningDataModule):
        def train_dataloader(self):
            chosen = torch.randperm(len(Samples(6)))[: len(Samples())]
            return shuffled(data.Subset(Samples(6), chosen.tolist()))

        def val_dataloader(self):
            return data.DataLoader(Samples(2), 2)

    trainer = make_trainer(reload_dataloaders_every_n_epochs=1)
    trainer.fit(Model(), datamodule=Module())
    return trainer


def two_optimizers():
    class Manual(Model):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, index):
            for optimizer in self.optimizers():
                self.zero_grad()
                self.manual_backward(super().training_step(batch, index))
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.Adam(self.net[n].parameters(), 0.05) for n in (0, 3)]

    return fit(Manual(), callbacks=by_steps(6))


def hooks_that_train():
    class Hooked(Model):
        def __init__(self):
            super().__init__()
            self.register_buffer("average", torch.zeros(()))
            self.error = torchmetrics.MeanMetric()
            self.outputs = []

        def on_train_epoch_start(self):
            self.scale = 1 + self.current_epoch
            self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.9

        def training_step(self, batch, index):
            loss = super().training_step(batch, index) * self.scale
            self.outputs.append(loss)
            self.error(loss)
            self.log("error", self.error, on_step=False, on_epoch=True)
            return loss

        def on_train_batch_end(self, outputs, batch, index):
            self.average += outputs["loss"] + batch.sum()

        def on_validation_end(self):
            self.average += not self.trainer.sanity_checking

        def on_train_epoch_end(self):
            super().on_train_epoch_end()
            self.average += torch.stack(self.outputs).mean().detach()
            self.average += self.trainer.callback_metrics["error"]
            self.outputs.clear()

    callbacks = [*by_steps(2), ModelCheckpoint(save_on_train_epoch_end=False)]
    return fit(Hooked(), validate=True, callbacks=callbacks)


def saves_in_its_own_hooks():
    class Saver(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step % 3 == 0:
                trainer.save_checkpoint("mine.ckpt")

        def on_validation_batch_start(self, trainer, _module, _batch, index):
            if index == 1 and not trainer.sanity_checking:
                trainer.save_checkpoint("validating.ckpt")

    return fit(validate=True, callbacks=[Saver()], enable_checkpointing=False)


def weights_only():
    return fit(callbacks=[ModelCheckpoint(save_weights_only=True)])


def background_saves():
    return fit(plugins=[pl.plugins.io.AsyncCheckpointIO()], callbacks=by_steps(3))


def two_trainers():
    model = Model()
    fit(model, max_steps=3, callbacks=[ModelCheckpoint("out", "same")])
    options = {"enable_version_counter": False}
    return fit(model, max_steps=3, callbacks=[ModelCheckpoint("out", "same", **options)])


def one_trainer_twice():
    model = Model()
    trainer = fit(model, max_epochs=1, validate=True)
    trainer.fit_loop.max_epochs = 2
    return fit(model, trainer=trainer, validate=True)


def tuned():
    model, trainer = Model(), make_trainer(max_epochs=1)
    pl.tuner.Tuner(trainer).lr_find(model, shuffled(), num_training=3, update_attr=False)
    events.clear()
    return fit(model, trainer=trainer)


def sharded():
    """FSDP2, which unlike Lightning's `FSDPStrategy` runs on CPUs. A checkpoint is a directory."""

    class Sharded(Model):
        def configure_model(self):
            self.net[1] = torch.nn.Identity()  # the ranks would differ in its statistics
            torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    strategy = pl.strategies.ModelParallelStrategy(WORLD, 1)
    return fit(Sharded(), strategy=strategy, callbacks=by_steps(3), max_steps=5)
