"""Each program ends as it does with no adapter, whatever interrupts it."""

import functools
import os
import random

import attempts
import parts
import torch
import transformers
from attempts import SIZE, Run
from transformers.trainer_utils import get_last_checkpoint

LENGTH = 10 * SIZE - 1  # an epoch has five batches
BY_STEPS = {"eval_strategy": "steps", "eval_steps": 2}
BY_EPOCHS = {"eval_strategy": "epoch", "save_strategy": "epoch", "logging_strategy": "epoch"}
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "score", "save_total_limit": 1}


class OwnLoader(transformers.Trainer):
    def train(self, *args, **kwargs):
        return super().train(*args, **kwargs)

    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=2, shuffle=True)


class OwnSampler(transformers.Trainer):
    def _get_train_sampler(self, dataset=None):
        return torch.utils.data.SubsetRandomSampler(range(LENGTH))


class ShortEpochs(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, train_dataloader, **_):
        self.period = random.choice([2, 3])

    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = state.global_step % self.period == 0


class Samples(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        torch.rand(1)


def patience():
    return transformers.EarlyStoppingCallback(2)


def make(run, data=parts.Rows, model=parts.Net, callback=None, kind=None, **settings):
    settings = parts.arguments(run.output, **{"num_train_epochs": 3} | settings)
    trainer = run.trainer(
        kind or transformers.Trainer,
        [callback()] if callback else [],
        args=transformers.TrainingArguments(**settings),
        train_dataset=data(LENGTH),
        eval_dataset=parts.Rows(3),
        compute_metrics=lambda _: {"score": -abs(trainer.state.global_step - 4)},
        **{"model_init": model} if settings.get("seed") else {"model": model()},
    )
    return trainer


def outcome(run, trainer, result):
    history = trainer.state.log_history
    losses = [(one["step"], key, one[key]) for one in history for key in one if "loss" in key]
    return {
        "weights": parts.digest(trainer.model),
        "result": (result.global_step, round(result.training_loss, 4)),
        "losses": [(step, key, round(value, 3)) for step, key, value in losses],
        "best": os.path.basename(trainer.state.best_model_checkpoint or ""),
        "checkpoints": run.checkpoints(),
        "random": (random.random(), torch.rand(1).item()),
    }


def one_call(run, resumes=False, **settings):
    trainer = make(run, **settings)
    result = trainer.train(get_last_checkpoint(run.output) if resumes else None)
    return outcome(run, trainer, result)


def folds(run):
    """They have one directory, and differ in nothing that the adapter can see."""
    outcomes = []
    for fold in range(2):
        trainer = make(run, num_train_epochs=2, **BY_STEPS, **BEST)
        trainer.model.layers[0].bias.data.fill_(fold)
        outcomes.append(outcome(run, trainer, trainer.train())["weights"])
    return {"outcomes": outcomes}


def stages(run):
    trainer = make(run, max_steps=7, save_strategy="no")
    trainer.train()
    trainer.train_dataset = parts.Augmented(LENGTH)
    return outcome(run, trainer, trainer.train())


def chunks(run, length=4):
    """Each call goes on from the last one's checkpoint."""

    class Pause(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= state.global_step % length == 0

    for chunk in range(12 // length):
        trainer = make(run, callback=Pause)
        result = trainer.train(resume_from_checkpoint=chunk > 0)
    if run.output.name.endswith("-plain"):  # Transformers 4 does not resume exactly by itself
        return Run("in-one-piece", adapters=False)(functools.partial(chunks, length=12))
    return {"step": result.global_step, "weights": parts.digest(trainer.model)}


def experts():
    """Newer releases save its weights under other names than the model has."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 16}
    counts = {"num_hidden_layers": 1, "num_key_value_heads": 2, "num_local_experts": 2}
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes, **counts))


def compare(program, name):
    plain = Run(f"{name}-plain", adapters=False)
    expected = plain(program)
    count = len(plain.steps)
    # In the middle of an epoch, at its last step, at a regular save, twice in a row and at the end.
    drained = Run(f"{name}-drained", drains={2, 3, 5, 8, 10, count})
    attempts.assert_same(expected, drained(program))
    assert (drained.steps, drained.saves) == (plain.steps, plain.saves)
    assert drained.attempt > 3
    killed = Run(f"{name}-killed", kills={6, 12})
    attempts.assert_same(expected, killed(program))
    taken = len(killed.steps)
    attempts.assert_same(expected, killed(program))  # as if it had failed after its last call
    assert len(killed.steps) == taken
    assert not drained.warnings + killed.warnings


SETTINGS = {
    "plain": {},
    "samples": {"callback": Samples},
    "own-resume": {"resumes": True, "save_steps": 5, "save_total_limit": 1},
    "never-saves": {"save_strategy": "no", "model": functools.partial(parts.Net, tied=True)},
    "only-model": {"save_only_model": True, "resumes": True},
    "model-init": {"seed": 3, "model": lambda: parts.Net(), "auto_find_batch_size": True},
    "accumulation": {"gradient_accumulation_steps": 2, "max_steps": 11, "data": parts.Augmented},
    "evaluation": {**BY_STEPS, "eval_on_start": True, "lr_scheduler_type": "reduce_lr_on_plateau"}
    | {"metric_for_best_model": "score", "lr_scheduler_kwargs": {"patience": 1}},
    "by-epochs": {**BY_EPOCHS, **BEST, "data": parts.Augmented, "callback": Samples},
    "epoch-evaluation": {"eval_strategy": "epoch", "save_steps": 5},
    "early-stopping": {**BY_STEPS, **BEST, "callback": patience},
    "own-restore": {**BY_STEPS, **BEST, "callback": patience}
    | {"restore_callback_states_from_checkpoint": True},
    "short-epochs": {"callback": ShortEpochs, "num_train_epochs": 6},
    "workers": {"dataloader_num_workers": 2, "num_train_epochs": 2},
    "random-workers": {"dataloader_num_workers": 2, "data": parts.Augmented, "max_steps": 9},
    "persistent-workers": {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    | {"eval_strategy": "steps", "eval_steps": 4, "kind": OwnSampler},
    "own-loader": {"kind": OwnLoader, "data": parts.Augmented},
    "unseeded-sampler": {"accelerator_config": {"use_seedable_sampler": False}},
    "stream": {"data": parts.Stream, "max_steps": 13},
    "pretrained": {"model": parts.gpt2, "data": parts.tokens},
    "experts": {"model": experts, "data": parts.tokens, "max_steps": 7},
}
PROGRAMS = {name: functools.partial(one_call, **settings) for name, settings in SETTINGS.items()}
PROGRAMS |= {"folds": folds, "stages": stages, "chunks": chunks}

if __name__ == "__main__":
    attempts.check({name: functools.partial(compare, one) for name, one in PROGRAMS.items()})
