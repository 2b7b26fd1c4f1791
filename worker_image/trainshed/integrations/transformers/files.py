"""What the adapter adds to a checkpoint's directory, and what it reads from one."""

import contextlib
import json
import pathlib
import re
import shutil
import uuid
from typing import Any

import torch

FORMAT_VERSION = 1
MARK = "checkpoint-is-incomplete.txt"  # the name that `enable_jit_checkpoint` uses too

_TRAINER_STATE = "trainer_state.json"
_NAME = re.compile(r"checkpoint-(\d+)")


def write_state(path: str, rank: int, state: dict[str, Any]) -> None:
    _random_file(path, rank).unlink(missing_ok=True)
    torch.save({"version": FORMAT_VERSION, **state}, _state_file(path, rank))


def write_random_state(path: str, rank: int, random: dict[str, Any]) -> None:
    """A later one than the state has. The checkpoint is whole with or without it."""
    partial = _random_file(path, rank).with_suffix(".partial")
    with contextlib.suppress(FileNotFoundError):  # a callback has moved the checkpoint away
        with partial.open("wb") as file:
            torch.save(random, file)
        partial.replace(_random_file(path, rank))


def read_state(path: str, rank: int) -> dict[str, Any] | None:
    """A rank that the saving world did not have takes another's."""
    if not _state_file(path, 0).exists():
        return None
    state: dict[str, Any] = torch.load(_state_file(path, 0), weights_only=True)
    if state["version"] != FORMAT_VERSION:
        return None
    rank %= state["size"]
    if rank and _state_file(path, rank).exists():
        state = torch.load(_state_file(path, rank), weights_only=True)
    if _random_file(path, rank).exists():
        state["random"] = torch.load(_random_file(path, rank), weights_only=True)
    return state


def call_id(path: str) -> str:
    """It goes with the call's record, whose number a later job of the run may use again."""
    file = pathlib.Path(path)
    if not (file.exists() and file.stat().st_size):
        file.write_text(uuid.uuid4().hex)
    return file.read_text()


def step_if_whole(path: str) -> int | None:
    directory = pathlib.Path(path)
    has_optimizer = any(directory.glob("optimizer*")) or (directory / "latest").exists()
    return _step(directory) if has_optimizer else None  # "latest" is DeepSpeed's


def instead_of_half_written(path: str) -> str | None:
    """`get_last_checkpoint` names the highest number, whole or not."""
    named = pathlib.Path(path)
    is_doubtful = _NAME.fullmatch(named.name) and named.is_dir()
    if not is_doubtful or _step(named) is not None:
        return path
    earlier = [one for one in _numbered(named.parent) if _number(one) < _number(named)]
    whole = [one for one in earlier if step_if_whole(str(one)) is not None]
    return str(max(whole, key=_number)) if whole else None


def remove_half_written(output: pathlib.Path) -> None:
    """One would count against `save_total_limit`, and Ray's callback would report it."""
    for directory in _numbered(output):
        if (directory / MARK).exists() or not any(directory.glob("*")):
            shutil.rmtree(directory, ignore_errors=True)


def copy_missing(source: str, target: str) -> None:
    for file in pathlib.Path(source).rglob("*"):
        copy = pathlib.Path(target, file.relative_to(source))
        if file.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _step(directory: pathlib.Path) -> int | None:
    try:
        step = int(json.loads((directory / _TRAINER_STATE).read_bytes())["global_step"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return None
    return None if (directory / MARK).exists() else step


def _numbered(directory: pathlib.Path) -> list[pathlib.Path]:
    return [one for one in directory.glob("checkpoint-*") if _NAME.fullmatch(one.name)]


def _number(directory: pathlib.Path) -> int:
    return int(directory.name.rpartition("-")[2])


def _random_file(path: str, rank: int) -> pathlib.Path:
    return pathlib.Path(path, f"trainshed_random_{rank}.pth")


def _state_file(path: str, rank: int) -> pathlib.Path:
    return pathlib.Path(path, f"trainshed_state_{rank}.pth")
