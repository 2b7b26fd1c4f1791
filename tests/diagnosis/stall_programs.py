"""The program of `test_stalls`: each case is a function that every rank calls."""

import ctypes
import datetime
import os
import queue
import signal
import sys
import threading
import time
from contextlib import redirect_stdout

import helpers
import torch
import torch.distributed as dist

import trainshed
from trainshed.ipc import prober

RANK = int(os.environ["RANK"])
NEVER = "never"


def stall(name):
    helpers.put(f"in-{name}", os.getpid())
    helpers.get(f"go-{name}")


def reduce(group=None, size=4, dtype=torch.float32):
    """As under NCCL, the call returns at once and the rank waits in its own code."""
    dist.all_reduce(torch.ones(size, dtype=dtype), group=group, async_op=True).wait()


# Stalls that end when the test says so, in a world of four.


def subgroup():
    group = dist.new_group([0, 1, 2, 3])
    reduce(group)
    if RANK == 2:
        stall("subgroup")
    reduce(group)


def chain_of_groups():
    groups = [dist.new_group(pair) for pair in ([2, 3], [1, 2], [0, 1])]
    if RANK == 3:
        stall("chain_of_groups")
    for group in groups:
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            reduce(group)


def pipeline():
    data = torch.ones(2)
    if RANK:
        dist.recv(data, RANK - 1)
    if RANK == 1:
        stall("pipeline")
    if RANK < 3:
        dist.send(data, RANK + 1)


def ring_with_a_receive_posted():
    receiving = dist.irecv(torch.ones(2), (RANK - 1) % 4)
    if RANK == 3:
        stall("ring_with_a_receive_posted")
        dist.send(torch.ones(2), 0)
    receiving.wait()
    if RANK != 3:
        [sending] = dist.batch_isend_irecv([dist.P2POp(dist.isend, torch.ones(2), RANK + 1)])
        sending.wait()


def loader_under_ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    for _ in range(20):
        model(torch.ones(2)).backward()
    batches, over = queue.Queue(), threading.Event()

    def beat():
        while not over.wait(0.2):
            print("alive at", time.time())

    threading.Thread(target=beat).start()
    if RANK == 1:
        threading.Thread(target=lambda: batches.put(stall("loader_under_ddp"))).start()
        batches.get()
    model(torch.ones(2)).backward()
    over.set()


def before_a_new_group():
    if RANK == 2:
        stall("before_a_new_group")
    dist.new_group([0, 1, 2, 3])


def before_a_report():
    if RANK == 3:
        stall("before_a_report")
    trainshed.report({})


def frozen_beside_an_idle_one():
    if RANK == 0:
        helpers.get("go-frozen_beside_an_idle_one")
    if RANK == 3:
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGSTOP)).start()
        stall("frozen_beside_an_idle_one")


def holding_the_gil():
    if RANK == 2:
        os.mkfifo(fifo := helpers.SHARED / "fifo")
        helpers.put("in-holding_the_gil", os.getpid())
        assert ctypes.PyDLL(None).open(os.fsencode(fifo), os.O_RDONLY) >= 0


def rank_0_alone():
    if RANK == 0:
        stall("rank_0_alone")


def advances(step):
    """For longer than it takes to be called quiet, twice over."""
    for number in range(50):
        step(number)
        time.sleep(0.1)


def advance_in_turn():
    for _ in range(20):
        reduce()
    exchange = torch.compile(
        lambda data: dist.recv(data, 0) if RANK else dist.send(data + 1, 1), backend="eager"
    )
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        exchange(torch.ones(2))
        dist.barrier()
        advances(lambda number: (exchange(torch.ones(2)), number == 15 and helpers.put("sending")))
    if RANK == 0:
        advances(lambda number: print("evaluated batch", number))
        os.system("for part in $(seq 50); do echo exported $part; sleep 0.1; done")
        with open(1, "w", buffering=1, closefd=False) as reopened, redirect_stdout(reopened):
            advances(lambda number: print("uploaded part", number))
    dist.barrier()
    helpers.put("advanced")
    helpers.get(NEVER)


def saves_after_the_others_have_ended():
    dist.monitored_barrier(dist.new_group())
    alone = dist.new_group([0])
    if RANK == 0:
        for _ in range(500):
            reduce(alone)
        prober.LOCATE_AFTER_S = 0  # each step is a long one
        probing = prober.Prober(threading.get_ident())
        looks = {(reduce(alone), probing.take().located_at) for _ in range(5)}
        helpers.put("looks", len(looks))
        helpers.get(NEVER)


def stall_in_turn():
    for name in helpers.get("cases"):
        globals()[name]()
        dist.barrier()


# What ends an attempt, in a world of two or three.


def last():
    return dist.get_world_size() - 1 == RANK


def returns_early():
    if not last():
        reduce()


def skips_a_report():
    if not last():
        trainshed.report({})


def exits_with_0():
    if RANK == 1:
        sys.exit(0)
    dist.barrier()


def exits_with_3():
    if RANK == 1:
        helpers.get("begun")
        sys.exit(3)
    reducing = dist.all_reduce(torch.ones(4), async_op=True)
    helpers.put("begun")
    reducing.wait()


def exits_unannounced():
    if RANK == 1:
        os._exit(0)
    reduce()


def skips_its_send():
    if RANK == 1:
        dist.recv(torch.ones(2), 0)


def other_operation():
    dist.broadcast(torch.ones(4), 0) if last() else reduce()
    helpers.get(NEVER)


def larger():
    reduce(size=4000 if RANK == 1 else 400)


def smaller():
    reduce(size=400 if last() else 4000)


def other_type():
    reduce(size=400, dtype=torch.float64 if RANK == 0 else torch.float32)


def other_group():
    group = dist.new_group()
    reduce(group if RANK == 1 else None)


def both_receive():
    dist.recv(torch.ones(2), 1 - RANK)


def times_out():
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    try:
        if last():
            helpers.get(NEVER)
        reduce(group)
    finally:
        dist.destroy_process_group()


def watchdog():
    def abort():
        print(
            "terminate called after throwing an instance of 'c10::DistBackendError'\n"
            f"  what():  [PG ID 0 PG GUID 0(default_pg) Rank {RANK}] Process group watchdog thread"
            f" terminated with exception: [Rank {RANK}] Watchdog caught collective operation"
            " timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE, NumelIn=4, NumelOut=4,"
            " Timeout(ms)=7000) ran for 7001 milliseconds before timing out.",
            file=sys.stderr,
        )
        os.abort()

    if RANK == 1:
        helpers.get(NEVER)
    threading.Timer(7, abort).start()
    reduce()


def main():
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    for _ in range(3):
        reduce()
    globals()[os.environ["CASE"]]()


if __name__ == "__main__":
    main()
