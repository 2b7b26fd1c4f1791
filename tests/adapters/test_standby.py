"""Standbys with the real frameworks: each worker is warm, and right for its rank."""

import contextlib
import os
import signal

from tests.agent import harness
from trainshed.protocol import messages

PRELUDE = """
import os, sys, time, helpers
ATTEMPT, was_imported = os.environ["TORCHELASTIC_RESTART_COUNT"], "torch" in sys.modules
os.environ["HF_HOME"] = os.path.join(os.environ["SHARED"], "from-a-file")
loaded = []
sys.addaudithook(lambda event, args: event == "exec" and loaded.append(args[0].co_filename))

def tell(rank, *seen):
    packages = {file.partition("-packages/")[2].partition("/")[0] for file in loaded} - {""}
    helpers.put(f"{ATTEMPT}-{rank}", [os.getpid(), was_imported, sorted(packages), *seen])
    time.sleep(0.2)
"""
LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(1, 1)
    def training_step(self, x):
        return self.net(x).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
    def on_train_batch_end(self, *_):
        tell(self.global_rank, RANK_ON_IMPORT, self.trainer.world_size)

RANK_ON_IMPORT = lightning.pytorch.utilities.rank_zero_only.rank
trainer = lightning.Trainer(max_steps=10**5, logger=False, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10**4, 1)))
"""
TRANSFORMERS = """
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments
from huggingface_hub import constants

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}

class Tell(TrainerCallback):
    def on_step_end(self, args, *_, **__):
        tell(args.process_index, os.path.basename(constants.HF_HOME), args.world_size)

args = TrainingArguments("out", max_steps=10**5, report_to="none", disable_tqdm=True)
args.save_steps = 2  # the restart loads a checkpoint, and torch imports for that on first use
Trainer(Model(1, 1), args, train_dataset=[{"x": torch.ones(1)}] * 10**4, callbacks=[Tell()]).train()
"""


async def kill_when_ready(group, agents):
    await group.get("0-1")
    for agent in agents:
        state = await agent.operator.wait_for(lambda s: s.standby.ready or s.standby.problem)
        assert state.standby.problem is None
    await harness.until(lambda: all(agent.operator.states[-1].standby.ready for agent in agents))
    os.kill((await group.get("0-1"))[0], signal.SIGKILL)
    state = await group[-1].operator.ended()
    assert (state.failure.rank, state.failure.summary) == (1, "was killed by SIGKILL")
    group.order_stop()
    await group.ended()


async def test_lightning_is_warm_and_knows_its_rank_also_on_a_spare(tmp_path):
    with contextlib.closing(harness.Pods(tmp_path)) as pods:
        group = await pods.script(PRELUDE + LIGHTNING, 3)
        spare, first = group.agents.pop(), group[0]
        group.order_run()
        await group.get("0-0")
        teacher = messages.Teacher(pod=first.name, host=first.host, port=first.port)
        spare.operator.order("stop", 0, teacher=teacher)
        await kill_when_ready(group, [first, spare])
        group.agents[1] = spare
        group.order_run(2)
        assert (await group.get("1-0"))[1:] == [False, [], 0, 2]
        assert (await group.get("1-1"))[1:] == [False, ["lightning"], 1, 2]
        assert "cold" not in group.logs()


async def test_transformers_is_warm_under_accelerate_launch(tmp_path):
    with contextlib.closing(harness.Pods(tmp_path)) as pods:
        files, command = {"train.py": PRELUDE + TRANSFORMERS}, ["accelerate", "launch", "train.py"]
        group = await pods.start(files=files, command=command, workers_per_pod=2)
        group.order_run()
        await kill_when_ready(group, group.agents)
        group.order_run(2)
        for rank in (0, 1):
            assert (await group.get(f"1-{rank}"))[1:] == [False, [], "from-a-file", 2]
        assert "cold" not in group.logs()
