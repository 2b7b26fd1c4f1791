"""Programs with an exception in flight, under real agents. The cases of a test run side by side."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.agent import harness
from trainshed.ipc import clean_up

LONGER_THAN_A_BLOCK_S = clean_up.BLOCKED_AFTER_S + 3
PRELUDE = f"""
import atexit, contextlib, ctypes, pathlib, subprocess, sys, threading, time
import helpers

LONG = {LONGER_THAN_A_BLOCK_S}

def fail(): raise ValueError("bad batch")
def block(): threading.Event().wait()

def write(path):
    for _ in range(int(LONG * 2)):
        with open(path, "ab") as file: file.write(b"x")
        time.sleep(0.5)

def compute():
    end = time.monotonic() + LONG
    while time.monotonic() < end: sum(range(100_000)), time.sleep(0.005)

def upload(): time.sleep(LONG)

def save_with_the_gil():
    time.sleep(2)
    ctypes.PyDLL(None).sleep(int(LONG))
"""
BLOCKS = "try: fail()\nfinally: block()"


@pytest.fixture
async def pods(tmp_path):
    started = harness.Pods(tmp_path)
    yield started
    started.close()


async def start(pods, source, **program):
    program = program or {"command": ["python", "train.py"]}
    group = await pods.start(files={"train.py": PRELUDE + source}, **program)
    group.order_run()
    return group


async def test_a_blocked_clean_up_is_told_of_and_its_exception_is_the_failure(pods):
    async def check(source, **program):
        group = await start(pods, source, **program)
        await group[0].operator.wait_for(lambda state: state.clean_up == "blocked")
        group.order_stop()
        [state] = await group.ended()
        assert state.failure.summary == "raised ValueError: bad batch", (source, program)
        assert "in fail" in state.failure.detail

    in_generator = "@contextlib.contextmanager\ndef c():\n  try: yield\n  finally: block()\n"
    piped = ["sh", "-c", "python train.py | cat"]
    await asyncio.gather(
        check(in_generator + "with c():\n  fail()"),
        check(
            "def main():\n try: fail()\n except Exception: block(); raise", train_loop="train:main"
        ),
        check(BLOCKS, command=piped),
        check("", command=["python", "-c", PRELUDE + BLOCKS]),
        check("atexit.register(block); fail()", command=piped),
        check("threading.Thread(target=block).start(); fail()", command=piped),
    )


async def test_a_program_that_recovers_is_left_alone(pods):
    async def check(source, **program):
        group = await start(pods, source, **program)
        [state] = await group.ended()
        assert state.succeeded, source
        assert not any(one.clean_up for one in group[0].operator.states), source

    await asyncio.gather(
        check("try: fail()\nexcept ValueError: time.sleep(LONG)"),
        check(
            "def f():\n try: fail()\n finally: time.sleep(LONG)\ntry: f()\nexcept Exception: pass"
        ),
        check("try: sys.exit(0)\nfinally: time.sleep(LONG)"),
        check("sys.last_value = ValueError('printed'); atexit.register(time.sleep, LONG)"),
        check(
            "def f(m):\n with m:\n  try: fail()\n  finally: time.sleep(LONG)\n"
            "f(contextlib.suppress(ValueError))"
        ),
        check(
            "try: fail()\nfinally: time.sleep(LONG)",
            command=["sh", "-c", "python train.py || echo no cache"],
        ),
    )


async def test_a_clean_up_that_works_is_not_cut_short_even_by_a_stop(pods):
    async def check(work):
        source = f"try: fail()\nfinally:\n  helpers.put('begun')\n  {work}\n  helpers.put('done')"
        group = await start(pods, source)
        await group.get("begun")
        group.order_stop()
        [state] = await group.ended()
        assert (group.shared / "done").exists(), work
        assert state.failure.summary == "raised ValueError: bad batch"
        assert all(one.clean_up != "blocked" for one in group[0].operator.states), work

    await asyncio.gather(
        check("write('model.pt')"),
        check("compute()"),
        check("save_with_the_gil()"),
        check("thread = threading.Thread(target=upload); thread.start(); thread.join()"),
        check("subprocess.run(['sleep', str(LONG)])"),
    )


async def test_a_wait_that_no_signal_ends_is_taken_for_one_on_a_disk(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")  # the parent of a `vfork` waits in that way
    opens = f"[(os.POSIX_SPAWN_OPEN, 0, {str(pipe)!r}, os.O_RDONLY, 0)]"
    source = (
        f"import os; os.posix_spawn('/bin/true', ['true'], {{}}, file_actions={opens}); input()"
    )
    with subprocess.Popen([sys.executable, "-Sc", source], stdin=subprocess.PIPE) as program:
        try:
            await harness.until(lambda: clean_up.waits_for_a_disk(program.pid))
        finally:
            pipe.write_text("")
        await harness.until(lambda: not clean_up.waits_for_a_disk(program.pid))
        program.communicate(b"\n")


LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
    def training_step(self, batch): fail()

class Blocking(lightning.Callback):
    def on_exception(self, *_): block()

loader = torch.utils.data.DataLoader(torch.ones(4, 1))
lightning.Trainer(max_steps=1, logger=False, callbacks=[Blocking()]).fit(Model(), loader)
"""
TRANSFORMERS = """
import torch, transformers

class Model(torch.nn.Linear):
    def forward(self, x):
        try: fail()
        finally: block()

arguments = transformers.TrainingArguments("out", max_steps=1, use_cpu=True)
transformers.Trainer(Model(1, 1), arguments, train_dataset=[{"x": [1.0]}]).train()
"""


@pytest.mark.parametrize(
    ("source", "launcher"),
    [(LIGHTNING, ["python"]), (TRANSFORMERS, ["accelerate", "launch"])],
    ids=["lightning", "transformers"],
)
async def test_no_frame_of_a_trainer_seems_to_catch_the_exception(pods, tmp_path, source, launcher):
    storage = str(tmp_path / "runs")
    group = await start(pods, source, command=[*launcher, "train.py"], storage_path=storage)
    await group[0].operator.wait_for(lambda state: state.clean_up == "blocked")
    group.order_stop()
    [state] = await group.ended()
    assert state.failure.summary == "raised ValueError: bad batch"
