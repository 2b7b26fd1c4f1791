"""The cases of a plain loop, for the program that stands in for the agents."""

import faults
import loops
import torch
import torch.distributed as dist
from faults import Fault

from trainshed.ipc import control


def program(**options):
    def train():
        dist.init_process_group("gloo")
        try:
            try:
                return loops.train("out", faults.at, save_every=4, **options)
            finally:
                dist.destroy_process_group()
        except BaseException:
            for hook in control.before_last_probe:  # as the runner does
                hook()
            raise

    return train


def one(place, step, *ranks, how="kill", size=2, **options):
    return size, options, [Fault(place, step, ranks or (1,), how)]


torch.optim.SGD([torch.zeros(1)]).step()  # which imports much
faults.main(
    program,
    {
        "in forward": one("forward", 3),
        "rank 0 in forward": one("forward", 8, 0),
        "before backward": one("backward", 7, 0),
        "before the update": one("update", 7, 0),
        "after the update": one("hook", 7),
        "after the update of a saved step": one("hook", 8, 0),
        "after the last update": one("hook", loops.STEPS),
        "in an epoch's first step": one("forward", 7, 0),
        "frozen": one("forward", 11, 0, how="freeze"),
        "raising": one("backward", 7, how="raise"),
        "of three ranks": one("hook", 7, 0, size=3),
        "with accumulation": one("backward", 8, accumulation=2),
        "with loader workers": one("forward", 10, loading={"num_workers": 1}),
        "with an average": one("hook", 7, 0, habit="averages"),
        "with a collective": one("hook", 7, habit="reduces"),
        "between two epochs": one("evaluation", 6, 0, form="nested"),
        "after an inner break": one("forward", 11, form="nested"),
        "with a late sum": one("forward", 7, habit="sums late"),
        "twice": (2, {}, [Fault("forward", 3), Fault("hook", 7, (0,))]),
        # The last checkpoint serves in these.
        "before a collective": one("update", 7, habit="reduces"),
        "within a late sum": one("hook", 7, habit="sums late"),
        "with an early average": one("backward", 7, habit="averages early"),
        "with much state of its own": one("forward", 7, habit="hoards"),
        "again": (2, {}, [Fault("forward", 7), Fault("forward", 7)]),
    },
)
