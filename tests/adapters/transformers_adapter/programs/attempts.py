"""Many attempts in one process, since each process takes seconds to import Transformers.

An attempt here is a new Trainer under a new attempt's number, and an exception ends it.
"""

import dataclasses
import gc
import os
import pathlib
import sys
import traceback

import helpers
import torch
import transformers

from trainshed.ipc import steps
from trainshed.resuming.call import Call
from trainshed.runtime import attempt_config

CONFIG = attempt_config.current()
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Interrupted(BaseException):
    pass


class Run(transformers.TrainerCallback):
    """Drains and kills come once each, at the given counts of steps over all the calls."""

    def __init__(self, name, drains=(), kills=(), **job):
        self.output = pathlib.Path(name)
        self.drains, self.kills = set(drains), set(kills)
        self.steps, self.saves, self.warnings = [], [], []
        self.calls = self.attempt = 0
        self._job = dataclasses.replace(CONFIG.job, run_name=name, **job)

    def __call__(self, program):
        Call.must_stop, Call.stop, steps.warn = self._must_stop, self._stop, self.warnings.append
        while True:
            self.attempt += 1
            config = dataclasses.replace(CONFIG, job=self._job, attempt=self.attempt)
            attempt_config.current, self.calls = lambda config=config: config, 0
            transformers.set_seed(0)
            try:
                return program(self)
            except Interrupted:
                barrier()

    def trainer(self, kind=transformers.Trainer, callbacks=(), **parts):
        trainer = kind(callbacks=[self, *callbacks], **parts)
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    def checkpoints(self):
        barrier()
        return sorted(path.name for path in self.output.glob("checkpoint-*"))

    def on_train_begin(self, args, state, control, **_):
        self.calls += 1

    def on_step_end(self, args, state, control, **_):
        self.steps.append((self.calls, state.global_step))
        if len(self.steps) in self.kills:
            raise Interrupted

    def on_save(self, args, state, control, **_):
        self.saves.append((self.calls, state.global_step))

    def _must_stop(self):
        if is_due := len(self.steps) in self.drains:
            self.drains.remove(len(self.steps))
        return is_due

    def _stop(self):
        raise Interrupted


def barrier():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def assert_same(expected, found):
    for key, value in expected.items():
        assert found[key] == value, f"{key}: {found[key]} is not {value}"


def check(checks):
    """Runs those that the command line names, or all, and publishes each one's failure or None."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    gc.freeze()  # every `train()` makes a full collection
    failures = {}
    for name in sys.argv[1:] or checks:
        try:
            failures[name] = checks[name](name)
        except Exception:
            if SIZE > 1:  # the other ranks would wait for this one
                raise
            failures[name] = traceback.format_exc()
    helpers.put(f"failures-{RANK}", failures)
