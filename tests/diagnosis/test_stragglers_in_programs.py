"""Real programs are timed by real agents' workers, and the operator's judgement names the slow."""

import pathlib

import pytest

from tests.agent.conftest import pods
from trainshed.protocol.pace import Pace
from trainshed_operator.controller.run import stragglers

__all__ = ["pods"]

SLOW = {
    "healthy": [],
    "copies_its_model": [1],
    "ddp_with_slow_input": [3],
    "ddp_with_slow_forward": [2],
    "by_hand": [1],
    "asynchronous": [2],
    "fsdp": [3],
    "half_are_slow": [2, 3],
    "rank_0_logs": [],
    "rank_0_computes_slowly": [0],
    "rank_0_turns_slow": [0],
    "uneven_batches": [],
    "pipeline": [],
    "two_pipelines": [3],
    "unseen_waits": [],
    "compiled_ddp": [1],
}

FRAMEWORK = """
import os, time, torch
from trainshed.ipc import pace

pace.FIRST_WINDOW_S = pace.SAMPLE_INTERVAL_S = pace._SUMMARY_INTERVAL_S = 0
ROWS = [{"rows": torch.ones(4)}] * 100

def pause():
    time.sleep(0.2 if os.environ["RANK"] == "1" else 0.1)
"""
TRANSFORMERS = """
import transformers

class Model(torch.nn.Linear):
    def forward(self, rows):
        pause()
        return {"loss": super().forward(rows).sum()}

arguments = transformers.TrainingArguments(
    "out", max_steps=24, per_device_train_batch_size=2, use_cpu=True, report_to=[]
)
transformers.Trainer(Model(4, 1), arguments, train_dataset=ROWS).train()
"""
LIGHTNING = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        pause()
        return self.layer(batch["rows"]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)

lightning.Trainer(max_steps=24, logger=False).fit(Model(), torch.utils.data.DataLoader(ROWS))
"""


def named(paces):
    found = stragglers.judge(paces, {pace.rank: f"node{pace.rank}" for pace in paces}, (), ())
    return sorted(straggler.pace.rank for straggler in found)


def told(states):
    return [pace for state in states for pace in state.steps.paces]


@pytest.mark.timeout(600)
async def test_only_slow_ranks_are_named_however_the_program_communicates(pods):
    files = {"train.py": pathlib.Path(__file__).with_name("paced_loops.py").read_text()}
    group = await pods.start(
        2, workers_per_pod=2, files=files, command=["torchrun", "train.py", *SLOW]
    )
    group.order_run()
    paces = {
        loop: [Pace(**await group.get(f"{loop}-{rank}")) for rank in range(4)] for loop in SLOW
    }
    group.put("finish")
    states = await group.ended()

    for loop, slow in SLOW.items():
        assert named(paces[loop]) == slow, (loop, paces[loop])
    assert all(state.succeeded and not state.steps.warnings for state in states), group.logs()
    assert sorted(told(states), key=lambda pace: pace.rank) == paces["compiled_ddp"]
    assert "hook" not in group.logs()  # torch warns of some


@pytest.mark.parametrize("source", [TRANSFORMERS, LIGHTNING], ids=["transformers", "lightning"])
async def test_a_slow_rank_of_a_framework_is_named(pods, tmp_path, source):
    env = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    storage = str(tmp_path / "runs")
    group = await pods.script(FRAMEWORK + source, 2, env=env, storage_path=storage)
    states = await group.run()
    assert all(state.succeeded and not state.steps.warnings for state in states), group.logs()
    assert named(told(states)) == [1], told(states)
