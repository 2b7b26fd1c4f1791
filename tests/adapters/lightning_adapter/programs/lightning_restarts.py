"""Runs each case without the adapter, and then through every drain and kill that it can have.

A real restart costs seconds of imports, so here an exception ends the program, and the next attempt
is the same function under a new attempt's number. Rank 0 publishes what differs.
"""

import dataclasses
import logging
import os
import pathlib
import sys
import traceback
import warnings

import helpers
import lightning_cases as cases
import torch

from trainshed.ipc import steps
from trainshed.resuming.call import Call
from trainshed.runtime import attempt_config

CONFIG = attempt_config.current()
NOTE_SAVED = Call.note_saved


class Ended(BaseException):
    pass


def end(*_):
    raise Ended


def drains():
    """After every step."""
    Call.must_stop, Call.note_saved = lambda _: True, NOTE_SAVED


def kills():
    """Just after every checkpoint is whole."""
    killed = set()

    def note_saved(call, path):
        NOTE_SAVED(call, path)
        save = (call.own_path(""), path, call._record.saves[-1].step)
        if save not in killed:  # a validation that is begun again saves again
            killed.add(save)
            end()

    Call.must_stop, Call.note_saved = lambda _: False, note_saved


def begin(directory, attempt, adapters=True):
    (helpers.SHARED / directory).mkdir(exist_ok=True)
    os.chdir(helpers.SHARED / directory)
    job = dataclasses.replace(CONFIG.job, adapters=adapters)
    config = dataclasses.replace(CONFIG, job=job, attempt=attempt, kept_dir=os.getcwd())
    attempt_config.current = lambda: config
    cases.pl.seed_everything(0, verbose=False)
    if torch.distributed.is_initialized():
        torch.manual_seed(torch.distributed.get_rank())
    cases.events.clear()
    cases.loaded.clear()


def run(name, faults):
    events = []
    if faults:
        faults()
    for attempt in range(1, 60):
        begin(f"{name}-{faults.__name__ if faults else 'alone'}", attempt, bool(faults))
        try:
            trainer = getattr(cases, name)()
        except Ended:
            continue
        finally:
            events += cases.events
        trainer.strategy.barrier()
        return attempt, outcome(trainer) | {"events": events}
    raise AssertionError("it makes no progress")


def outcome(trainer):
    module = trainer.lightning_module
    tensors = module.state_dict() if trainer.is_global_zero else dict(module.named_parameters())
    files = [path for path in pathlib.Path().rglob("*.ckpt") if not str(path).startswith(".")]
    files = [path / "meta.pt" if path.is_dir() else path for path in files]
    saved = {str(path): torch.load(path, weights_only=True)["global_step"] for path in files}
    best = [callback.best_model_path for callback in trainer.checkpoint_callbacks]
    trainer.strategy.barrier()
    return {
        "weights": hash(
            str([getattr(one, "_local_tensor", one).tolist() for one in tensors.values()])
        ),
        "step": (trainer.global_step, trainer.current_epoch),
        "metrics": {name: float(value) for name, value in trainer.callback_metrics.items()},
        "files": saved,
        "best": [path and os.path.relpath(path) for path in best],
        "callbacks": [type(callback).__name__ for callback in trainer.callbacks],
        "random": torch.rand(()).item(),
    }


def differences(name):
    _, expected = run(name, None)
    for faults in (drains, kills):
        attempts, found = run(name, faults)
        if attempts < (4 if faults is drains else 2):
            yield f"{faults.__name__}: only {attempts} attempts"
        for key, value in expected.items():
            if found[key] != value:
                yield f"{faults.__name__}: {key} is {found[key]}, and not {value}"
    yield from warned
    warned.clear()


def main():
    if cases.WORLD > 1:
        # Lightning would seed every rank alike in each `fit()`, which would hide a mix-up.
        sys.modules[f"{cases.pl.__name__}.strategies.ddp"].reset_seed = lambda: None
        cases.fit(fast_dev_run=True)
    report = {}
    for name in sys.argv[1:]:
        try:
            report[name] = list(differences(name))
        except Exception:
            report[name] = [traceback.format_exc()]
            if cases.WORLD > 1:
                break
    helpers.put(f"report-{os.environ['RANK']}", {name: v for name, v in report.items() if v})


warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
warned = set()
Call.stop, steps.warn = end, warned.add
if __name__ == "__main__":
    main()
