"""The size that a command's launcher asks for."""

import posixpath
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed import launchers

FILES = {
    "fsdp.yaml": "fsdp_config:\n  num_processes: 3\nnum_machines: 2\nnum_processes: 16\n",
    "ddp.json": '{\n  "distributed_type": "MULTI_GPU",\n  "num_processes": 4\n}',
    "hosts": "# old slots=1\na slots=4\nb slots=4\n",
    "inner.sh": "#!/usr/bin/env bash\ntorchrun --nproc_per_node=$1 a.py\n",
    "tool.py": "#!/usr/bin/env python\ntorchrun --nproc_per_node=2 a.py\n",
    "loop.sh": "#!/bin/sh\n./loop.sh; ./loop.sh\n",
}


def size_of(*command):
    return launchers.requested_size(command, lambda path: FILES.get(posixpath.normpath(path)))


def shape(size):
    return size and (size.nodes, size.per_node)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("torchrun --standalone --nproc_per_node=2 a.py", (1, 2)),
        ("/venv/bin/torchrun --nnodes 3 --nproc 8 a.py --nnodes 5", (3, 8)),
        ("torchrun --nnodes 2 a.py", (2, 1)),
        ("torchrun --nproc-per-node gpu a.py", (1, None)),
        ("python -u -m torch.distributed.launch --nproc_per_node 4 --use_env a.py", (1, 4)),
        ("accelerate launch --multi_gpu --num_processes 8 --num-machines=2 a.py", (2, 4)),
        ("accelerate launch --config_file fsdp.yaml a.py", (2, 8)),
        ("accelerate-launch --config_file ./fsdp.yaml --num_processes 4 a.py", (2, 2)),
        ("python -m accelerate.commands.launch --config_file=ddp.json -m pkg", (1, 4)),
        ("accelerate launch --mixed_precision bf16 a.py", (1, None)),
        ("deepspeed --num_gpus=4 --num_nodes 2 a.py --deepspeed ds.json", (2, 4)),
        ("deepspeed -H hosts a.py", (2, 4)),
        ("deepspeed --include localhost:0,2,3 a.py", (1, 3)),
        ("deepspeed a.py", (1, None)),
        ("uv run --with deepspeed torchrun --nproc_per_node 2 a.py", (1, 2)),
        ("env A=b timeout 5 bash -euo pipefail inner.sh 6", (1, 6)),
        ("./inner.sh 3", (1, 3)),
        ("torchrun a.py", None),
        ("torchrun --nproc_per_node 2", None),
        ("torchrun --nproc_per_node cpu a.py", None),
        ("torchrun --nnodes 4:2 a.py", None),
        ("accelerate config default", None),
        ("accelerate launch --config_file elsewhere.yaml a.py", None),
        ("uv pip install deepspeed torch", None),
        ("python a.py --nproc_per_node 2", None),
        ("./tool.py", None),
        ("./loop.sh", None),
    ],
)
def test_commands(command, expected):
    assert shape(size_of(*shlex.split(command))) == expected


def test_a_range_of_nodes():
    size = size_of("torchrun", "--nnodes=1:4", "--nproc_per_node=gpu", "a.py")
    assert (size.min_nodes, size.nodes, size.processes(8), size.processes(0)) == (1, 4, 32, 4)


@pytest.mark.parametrize(
    ("script", "processes", "is_certain"),
    [
        (
            "set -e\ncd x && A=b torchrun \\\n --nproc_per_node=2 \\\n a.py > log 2>&1 | cat",
            2,
            True,
        ),
        ('export N=4 # it\'s four\nexec torchrun --nproc_per_node "$N" a.py "$@"', 4, True),
        ('N=2\nARGS="--nnodes $N\n --nproc_per_node ${N}"\ntorchrun $ARGS a.py', 4, True),
        ('A=(\n --nnodes 2 # two\n --nproc_per_node 3\n)\ntorchrun "${A[@]}" a.py', 6, True),
        ('RUN="torchrun --nproc_per_node 2"; $RUN a.py --lr ${LR:-1}', 2, True),
        ("torchrun --nproc_per_node 2 a.py; torchrun --nproc_per_node 8 b.py", 8, True),
        ("if true; then echo; fi; ./inner.sh 5", 5, True),
        ("N=${N:-4}; torchrun --nproc_per_node=$N a.py", 4, False),
        ("if [ -n $MANY ]; then torchrun --nproc_per_node=2 a.py; fi", 2, False),
        ("[ -n $MANY ] && torchrun --nproc_per_node=2 a.py", 2, False),
        ("[ -n $ONE ] && exec python a.py\ntorchrun --nproc_per_node=2 a.py", 2, False),
        ("main() {\n torchrun --nproc_per_node=2 a.py\n}", 2, False),
    ],
)
def test_scripts(script, processes, is_certain):
    size = size_of("sh", "-c", script)
    assert (size.processes(0), size.is_certain) == (processes, is_certain)


@pytest.mark.parametrize(
    "script",
    [
        "# torchrun --nproc_per_node=2 a.py",
        "echo 'torchrun --nproc_per_node=2 a.py'; echo torchrun --nproc_per_node=2 a.py",
        "cat <<EOF\ntorchrun --nproc_per_node=2 a.py\nEOF\npython a.py",
        "pip install deepspeed accelerate",
        "torchrun --nproc_per_node=$(nvidia-smi -L | wc -l) a.py",
        "N=2 true; torchrun --nproc_per_node=$N a.py",
        "accelerate launch $ARGS a.py",
        "A=aaaa\n" + "A=$A$A\n" * 100 + "torchrun --nnodes $A a.py",
    ],
)
def test_scripts_that_show_no_size(script):
    assert size_of("bash", "-c", script) is None


PIECES = st.sampled_from(
    [*"\"'\\\n;&|()<>{}$`# =\0", "torchrun ", "deepspeed ", "--nnodes", "2", "A", "sh -c ", "<<"]
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(PIECES, max_size=30).map("".join))
def test_any_text_is_read(script):
    size = size_of("sh", "-c", script)
    assert size is None or size.processes(0) >= 1
