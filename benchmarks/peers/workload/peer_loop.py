"""The plain loop with a peer's checkpoints. Its argument is a key of SAVERS.

Only rank 0 reads from S3, and DDP hands the weights to the other rank.
"""

import itertools
import os
import pickle
import sys

import bucket
import loop
import steplog
import torch
import torch.distributed as dist


class Direct:
    """`torch.save` straight into S3."""

    def load(self, state):
        name = dist.get_rank() == 0 and bucket.latest()
        return bucket.load(name) if name else None

    def save(self, state, step):
        if dist.get_rank() == 0:
            bucket.save(state, str(step))


class RamDisk(Direct):
    def save(self, state, step):
        if dist.get_rank() == 0:
            torch.save(state, "partial.pt")
            os.replace("partial.pt", "state.pt")


def dcp():
    import peer_dcp

    return peer_dcp.Saver()


def dlrover():
    import peer_dlrover

    return peer_dlrover.Saver()


SAVERS = {"direct": Direct, "ram": RamDisk, "dcp": dcp, "dlrover": dlrover}


def main():
    def state(step):
        return {"model": model.state_dict(), "rest": pickle.dumps((step, optimizer.state_dict()))}

    model, optimizer = loop.build()
    saver = SAVERS[sys.argv[1]]()
    found = saver.load(state(0)) or state(0)
    model.load_state_dict(found["model"])
    dist.broadcast_object_list(rest := [found.pop("rest")])
    del found
    last, optimizer_state = pickle.loads(rest[0])
    optimizer.load_state_dict(optimizer_state)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    for step in itertools.count(last + 1):
        loop.take_step(ddp, optimizer, step)
        if step % steplog.CHECKPOINT_EVERY == 0:
            saver.save(state(step), step)


if __name__ == "__main__":
    main()
