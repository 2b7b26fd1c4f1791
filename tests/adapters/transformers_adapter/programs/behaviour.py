"""What the adapter does beside the weights: half-written checkpoints, its own saves, warnings."""

import contextlib
import functools
import os
import shutil
import signal
import types
from unittest import mock

import attempts
import huggingface_hub.utils
import parts
import pytest
import safetensors.torch
import torch
import transformers
from attempts import Interrupted, Run
from exactness import BEST, BY_STEPS, make, one_call
from transformers.trainer_utils import get_last_checkpoint

from trainshed import errors
from trainshed.integrations.transformers.checkpoints import Checkpoints
from trainshed.ipc import control
from trainshed.protocol.job import RESUME_DIR
from trainshed.resuming.call import Call


def weights(name, **settings):
    return Run(f"{name}-plain", adapters=False)(lambda run: one_call(run, **settings))["weights"]


def killed_in_a_save(name):
    """Rank 0 has written all its files, and Transformers would have rotated the last whole one."""
    run, listings = Run(name), []

    class Slow(transformers.Trainer):
        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)
            listings.append(run.checkpoints())
            if len(listings) == 2:
                (run.output / "checkpoint-8").rename(run.output / "checkpoint-9")  # not reused
                raise Interrupted

    outcome = run(lambda run: one_call(run, resumes=True, kind=Slow, save_total_limit=1))
    assert [step for _, step in run.steps] == [*range(1, 9), *range(5, 16)]
    assert listings[1:3] == [["checkpoint-4", "checkpoint-8"]] * 2
    assert (outcome["weights"], outcome["checkpoints"]) == (weights(name), ["checkpoint-15"])


def own_choice_wins_at_first(name):
    earlier = Run(f"{name}-earlier")
    earlier(one_call)
    run = Run(name, drains={2})
    run(lambda run: make(run).train(str(earlier.output / "checkpoint-8")))
    assert [step for _, step in run.steps] == list(range(9, 16))
    finished = Run(f"{name}-finished")
    finished(lambda run: make(run).train(get_last_checkpoint(earlier.output)))
    assert not finished.steps
    with pytest.raises(ValueError, match="No valid checkpoint"):
        Run(f"{name}-empty")(lambda run: make(run).train(True))


def a_later_job_goes_on_where_one_has_paused(name):
    class Pause(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= state.global_step == 4

    run = Run(name)
    for limit in (8, 8, 10):
        run(functools.partial(one_call, resumes=True, callback=Pause, max_steps=limit))
        shutil.rmtree(f"{RESUME_DIR}/{name}")  # as the agent does when a job succeeds
    assert [step for _, step in run.steps] == list(range(1, 11))


def other_settings_are_another_call(name):
    run, rates = Run(name, drains={3}), iter([0.01, 0.02])
    run(lambda run: make(run, learning_rate=next(rates), max_steps=4).train())
    assert [step for _, step in run.steps] == [1, 2, 3, 1, 2, 3, 4]


def own_save_is_unseen(name):
    pushed = []

    class Pushing(transformers.Trainer):
        def init_hf_repo(self, **_):
            pass

        def _push_from_checkpoint(self, folder):
            pushed.append((os.path.basename(folder), sorted(os.listdir(folder))))

    run = Run(name, drains={2, 6})
    run(lambda run: make(run, kind=Pushing, push_to_hub=True, max_steps=8).train())
    assert [folder for folder, _ in pushed] == sorted(os.listdir(run.output))
    assert [folder for folder, _ in pushed] == ["checkpoint-4", "checkpoint-8"]
    assert not any("incomplete" in file for _, files in pushed for file in files)
    files = ["model.safetensors", f"{RESUME_DIR}/run/1/call.json", f"a/{RESUME_DIR}/b"]
    ignored = huggingface_hub.utils.DEFAULT_IGNORE_PATTERNS
    assert [*huggingface_hub.utils.filter_repo_objects(files, ignore_patterns=ignored)] == files[:1]


def own_save_fails_no_program(name):
    class Unsaveable(transformers.Trainer):
        def save_model(self, *_, **__):
            raise OSError("no space left")

    run = Run(name)
    run(lambda run: make(run, kind=Unsaveable, save_strategy="no", max_steps=2).train())
    assert "OSError: no space left" in "".join(run.warnings)


def a_stop_for_sigterm_is_not_the_end(name):
    class Quits(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= state.global_step == 7

    def program(run):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(control, "is_draining", run.attempt == 1)
            outcome = one_call(run, callback=Quits, **settings)
        if run.attempt == 1:
            raise Interrupted
        return outcome

    settings = {"eval_strategy": "epoch", "save_strategy": "epoch"}
    run, before = Run(name), signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        assert run(program)["weights"] == weights(name, **settings)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert [step for _, step in run.steps] == list(range(1, 16))


def batch_size_is_found_again(name):
    class Hungry(transformers.Trainer):
        def training_step(self, model, inputs, *rest):
            if len(inputs["x"]) > 2:
                raise RuntimeError("CUDA out of memory.")
            return super().training_step(model, inputs, *rest)

    settings = {"kind": Hungry, "auto_find_batch_size": True, "per_device_train_batch_size": 3}
    run = Run(name, drains={3, 7})
    assert run(lambda run: one_call(run, **settings))["weights"] == weights(name, **settings)
    assert len(run.steps) == 15


def skipping_reads_few_rows(name):
    read = []

    def program(run):
        trainer = make(run, data=lambda _: parts.Rows(100), max_steps=41, save_strategy="no")
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: read.append(trainer.train_dataset.reads))
            trainer.train()

    Run(name, drains={40})(program)
    assert read[1] <= 10 < read[0]


def a_fold_returns_its_own_best_weights(name):
    """The second fold has overwritten the first one's best checkpoint before the restart."""

    def program(run):
        for fold in range(2):
            trainer = make(run, max_steps=6, **BY_STEPS, **BEST)
            torch.nn.init.constant_(trainer.model.layers[0].bias, fold)
            trainer.train()
            ends.add((fold, parts.digest(trainer.model)))

    ends = set()
    Run(name, kills={12})(program)
    assert len(ends) == 2


def misfits_are_named(name):
    def warned(case, patch_it):
        run = Run(f"{name}-{case}")
        with pytest.MonkeyPatch.context() as patch:
            trainer = run(lambda run: make(run, max_steps=2))
            run(lambda _: (patch_it(patch, trainer) or trainer.train)())
        assert len(run.steps) == 2
        return "".join(run.warnings)

    def untested(patch, _):
        patch.setattr("transformers.__version__", "99.0.0")

    def renamed(patch, _):
        patch.delattr(transformers.Trainer, "_load_rng_state")
        patch.setattr(Call, "choose", None)

    def without_train(_, trainer):
        return lambda: trainer._inner_training_loop(2, trainer.args)

    assert "Transformers 99.0.0 is untested" in warned("version", untested)
    assert "has no Trainer._load_rng_state" in warned("hook", renamed)
    assert "without Trainer.train" in warned("train", without_train)


def a_copied_loop_resumes_as_transformers_does(name):
    names = {"_inner_training_loop", "get_resumed_dataloader"} & vars(transformers.Trainer).keys()
    methods = [getattr(transformers.Trainer, one) for one in names]
    scope = dict(methods[0].__globals__)
    copies = {one.__name__: types.FunctionType(one.__code__, scope) for one in methods}
    run, copied = Run(name, drains={2, 5}), type("Copied", (transformers.Trainer,), copies)
    assert run(functools.partial(one_call, kind=copied))["weights"] == weights(name)
    assert len(run.steps) == 15
    assert "skips batches in its own way" in "".join(run.warnings)


def a_subclass_saves_in_its_own_way(name):
    class Stripped(transformers.Trainer):
        def _save(self, output_dir=None, state_dict=None):
            super()._save(output_dir, self.model.layers.state_dict())

    class Elsewhere(transformers.Trainer):
        def save_model(self, output_dir=None, _internal_call=False):
            if self.args.should_save:
                torch.save(self.model.layers.state_dict(), f"{output_dir}/layers.pt")

    expected = weights(name)
    for kind in (Stripped, Elsewhere):
        run = Run(f"{name}-{kind.__name__}", drains={2}, kills={6})
        assert run(functools.partial(one_call, kind=kind))["weights"] == expected
        assert [step for _, step in run.steps] == [*range(1, 7), *range(5, 16)]
    stock = Run(f"{name}-stock")
    stock(lambda run: make(run, parts.tokens, parts.gpt2, max_steps=1).train())
    assert stock.checkpoints()
    assert not [*stock.output.glob("*/trainshed_weights.pth")]


def no_resume_lacks_a_trained_weight(name):
    class Partial(transformers.Trainer):
        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)
            file = f"{self.args.output_dir}/checkpoint-{self.state.global_step}/model.safetensors"
            safetensors.torch.save_file(self.model.layers.state_dict(), file)

    with pytest.raises(errors.PermanentError, match=r"lacks the trained weight layers\.0\.weight"):
        Run(name, kills={6})(functools.partial(one_call, kind=Partial))


def finished_folds_are_skipped(name):
    def program(run, differing):
        for fold in range(len(done), 2):
            trainer = make(run, max_steps=6, **differing(fold))
            trainer.train()
            done.append(fold)

    def subset(fold):
        indices = torch.arange(9) + fold
        return {"data": lambda _: torch.utils.data.Subset(parts.Rows(10), indices)}

    for number, differing in enumerate([subset, lambda fold: {"run_name": f"fold-{fold}"}]):
        run, done = Run(f"{name}-{number}", kills={11}), []
        run(functools.partial(program, differing=differing))
        assert [step for _, step in run.steps] == [*range(1, 7), *range(1, 6), 5, 6]


def killed_in_a_steps_second_save(name):
    class Twice(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save |= state.global_step == 5

    class Cut(transformers.Trainer):
        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)
            saves.append(self.state.global_step)
            if saves == [5, 5]:
                raise Interrupted

    run, saves = Run(name), []
    settings = {"save_strategy": "epoch", "save_total_limit": 1, "num_train_epochs": 1}
    outcome = run(functools.partial(one_call, kind=Cut, callback=Twice, **settings))
    assert (run.attempt, len(run.steps)) == (2, 5)
    assert outcome["weights"] == weights(name, **settings)
    assert outcome["checkpoints"] == ["checkpoint-5"]
    Run(f"{name}-whole")(functools.partial(one_call, callback=Twice, **settings))
    assert not [*run.output.parent.glob(f"{RESUME_DIR}/{name}-whole/*/spare/*")]


def a_sharded_save_that_fails_meets_no_collective(name):
    def program(run):
        trainer = make(run)
        checkpoints = Checkpoints(transformers.trainer, trainer)
        checkpoints._world = mock.Mock(size=2, leads_pod=False)
        checkpoints._write = mock.Mock(side_effect=OSError("no space left"))
        trainer.is_fsdp_enabled = True
        with pytest.raises(OSError, match="no space left"):
            checkpoints.save_own(None, "step")
        checkpoints._world.gather.assert_not_called()

    Run(name)(program)


def a_sweep_keeps_few_checkpoints(name):
    run = Run(name)
    run(lambda run: [make(run, max_steps=1, save_strategy="no").train() for _ in range(10)])
    assert len([*run.output.parent.glob(f"{RESUME_DIR}/{name}/*/*/checkpoint-*")]) == 8


def switched_off(name):
    run = Run(name, adapters=False, kills={6})
    run(one_call)
    assert len(run.steps) == 6 + 15
    assert not [*run.output.glob("*/trainshed*"), *run.output.parent.glob(f"{RESUME_DIR}/{name}")]


CHECKS = [
    killed_in_a_save,
    own_choice_wins_at_first,
    a_later_job_goes_on_where_one_has_paused,
    other_settings_are_another_call,
    own_save_is_unseen,
    own_save_fails_no_program,
    a_stop_for_sigterm_is_not_the_end,
    batch_size_is_found_again,
    skipping_reads_few_rows,
    a_fold_returns_its_own_best_weights,
    misfits_are_named,
    a_copied_loop_resumes_as_transformers_does,
    a_subclass_saves_in_its_own_way,
    no_resume_lacks_a_trained_weight,
    finished_folds_are_skipped,
    killed_in_a_steps_second_save,
    a_sharded_save_that_fails_meets_no_collective,
    a_sweep_keeps_few_checkpoints,
    switched_off,
]

if __name__ == "__main__":
    attempts.check({one.__name__: one for one in CHECKS})
