"""What an agent says of a program's steps."""

import pytest

# Each stage notes what the agent would be told, so that one import of torch serves them all.
OPTIMIZERS = """
    import gc, helpers, torch
    from torch.distributed.checkpoint import state_dict as dcp
    from trainshed.ipc import steps

    seen = {}

    def model():
        made = torch.nn.Linear(2, 1)
        made(torch.ones(2)).sum().backward()
        return made

    def stage(train):
        gc.collect()
        train()
        told = steps._snapshot()
        seen[train.__name__] = [told.start, told.step, told.saved]

    @stage
    def resumed_by_dcp():
        net = torch.nn.Linear(2, 1)
        adam = torch.optim.Adam(net.parameters())
        state = dcp.get_optimizer_state_dict(net, adam)
        for each in state["state"].values():
            each["step"] = torch.tensor(70.0)
        dcp.set_optimizer_state_dict(net, adam, state)
        net(torch.ones(2)).sum().backward()
        for _ in range(30):
            adam.step()

    @stage
    def several():
        one, other = (torch.optim.SGD(model().parameters()) for _ in range(2))
        for _ in range(31):
            one.step()
            for _ in range(5):
                other.step()

    @stage
    def nested():
        class Clipped(torch.optim.SGD):
            def step(self):
                super().step()

        clipped = Clipped(model().parameters())
        for _ in range(32):
            clipped.step()

    @stage
    def scaled():
        net, scaler = model(), torch.amp.GradScaler("cpu")
        adam = torch.optim.Adam(net.parameters())
        for size in [1.0, float("inf")] * 33:
            adam.zero_grad()
            scaler.scale(net(torch.full((2,), size)).sum()).backward()
            scaler.step(adam)
            scaler.update()

    @stage
    def compiled():
        adam = torch.optim.Adam(model().parameters())
        torch._dynamo.config.error_on_recompile = False
        step = torch.compile(lambda: adam.step(), backend="eager")
        for number in range(34):
            torch._dynamo.config.error_on_recompile = number > 2
            step()

    @stage
    def weights_alone():
        net = model()
        net.load_state_dict(model().state_dict())
        sgd = torch.optim.SGD(net.parameters())
        for number in range(1, 36):
            sgd.step()
            if number == 30:
                net.state_dict()

    @stage
    def in_one_graph():
        class Own(torch.optim.Optimizer):
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.data.sub_(weight.grad)

        own = Own(model().parameters(), {})
        torch._dynamo.config.error_on_recompile = False
        torch.compile(lambda: own.step(), backend="eager", fullgraph=True)()

    helpers.put("seen", seen)
"""

ADAPTED = """
    import os, sys, helpers
    from trainshed.ipc import steps

    steps.warn(f"rank {os.environ['RANK']} has hunter2hunter2")
    start = int(sys.argv[1])
    steps.begin(start, 100, "out/old" if start else None)
    for step in range(start + 1, start + 4):
        steps.note_step(step)
        steps.note_metrics({"loss": 1 / step, "note": "hunter2hunter2"})
    if start:
        helpers.get("seen")
        steps.note_checkpoint("out/new")
    steps.end()
"""


async def test_a_step_counts_once_however_it_is_taken(pods):
    group = await pods.script(OPTIMIZERS)
    [state] = await group.run()
    assert state.succeeded, group.logs()
    assert await group.get("seen") == {
        "resumed_by_dcp": [70, 100, None],
        "several": [0, 31, None],
        "nested": [0, 32, None],
        "scaled": [0, 33, None],
        "compiled": [0, 34, None],
        "weights_alone": [None, 35, 30],
        "in_one_graph": [None, 35, 30],
    }
    assert state.steps.count == sum(range(30, 36))
    assert 0 < state.steps.seconds < state.steps.last_at - state.steps.first_at
    first = next(s.steps for s in group[0].operator.states if s.steps and s.steps.count)
    assert (first.step, first.first_at) == (71, state.steps.first_at)


@pytest.mark.parametrize(
    ("script", "launch"),
    [
        ("python train.py 0 && python train.py 10", "PerWorker"),
        ("python launcher.py", "PerPod"),
    ],
)
async def test_what_an_adapter_says_arrives_masked_from_each_program(pods, script, launch):
    launcher = """
        import os, subprocess, sys
        for start in ("0", "10"):
            envs = [os.environ | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
            ranks = [subprocess.Popen([sys.executable, "train.py", start], env=e) for e in envs]
            assert [rank.wait() for rank in ranks] == [0, 0]
    """
    group = await pods.start(
        files={"train.py": ADAPTED, "launcher.py": launcher},
        command=["sh", "-c", script],
        launch=launch,
        workers_per_pod=2,
        env={"API_TOKEN": "hunter2hunter2"},
    )
    group.order_run()
    await group[0].operator.wait_for(lambda state: state.steps and state.steps.step == 13)
    group.put("seen")
    [state] = await group.ended()
    told = state.steps
    assert (told.count, told.start, told.total, told.saved) == (6, 10, 100, 13)
    assert told.metrics == told.checkpoint.metrics == {"loss": str(1 / 13), "note": "***"}
    assert told.checkpoint.path == f"{told.kept_dir}/out/new"
    assert told.resumed_from == f"{told.kept_dir}/out/old"
    assert sorted(told.warnings) == ["rank 0 has ***", "rank 1 has ***"]


async def test_reports_stand_in_for_steps_and_few_states_tell_of_them(start):
    source = """
        def main():
            for _ in range(500):
                trainshed.report({})
    """
    group = await start(source, 2)
    leader, other = (state.steps for state in await group.run())
    assert (leader.source, leader.count, leader.leads) == ("report", 500, True)
    assert (other.count, other.leads) == (500, False)
    assert len({state.steps.count for state in group[1].operator.states if state.steps}) < 10
