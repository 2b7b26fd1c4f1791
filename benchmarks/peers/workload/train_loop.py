"""The plain loop, with its state named to trainshed."""

import loop
import steplog
import torch

import trainshed


def main():
    model, optimizer = loop.build()
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    every = steplog.CHECKPOINT_EVERY
    state = trainshed.State("out", save_every=every, keep=1, model=ddp, optimizer=optimizer)
    for index in state.steps(steplog.last_step()):
        loop.take_step(ddp, optimizer, index + 1)


if __name__ == "__main__":
    main()
