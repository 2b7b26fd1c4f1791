"""What the failure of one of a shell script's Python programs means for the worker. No I/O.

A script's exit code is that of its last command, so `python train.py | tee log` and
`python train.py; echo done` succeed whatever became of the training.
"""

import dataclasses
import enum
import os
import re
from collections.abc import Iterator, Sequence

from trainshed.launchers import shell
from trainshed.protocol.messages import Failure

_CONDITIONS = ("if", "elif", "while", "until", "!")
_OPENERS = ("then", "else", "do")
_NOT_STARTERS = ("echo", "printf", "[", "[[", "test", "cat", "cp", "ls")
_CHORES = re.compile(r"-c|pip[\d.]*")
_LAST_ACT_S = 30.0  # a script may still sleep, and show the start of the log
_SETUP_S = 300.0  # for a program to begin to train, when only that can save the worker
_STATUS = re.compile(r"\$\{?(\?|PIPESTATUS)")


class Handling(enum.IntEnum):
    """What the script does about a command's exit code."""

    NONE = 0
    BACKGROUND = 1  # nothing, and it may well kill the command
    CHECKED = 2  # or cannot be told
    TIMED = 3  # `timeout` is meant to kill it
    IGNORED = 4  # `|| true`


@dataclasses.dataclass(kw_only=True)
class Run:
    """One Python program that the script has started."""

    name: str
    handling: Handling
    began: float = 0.0
    pids: Sequence[int] = ()  # its own, and those of the shells that run it
    start_order: Sequence[tuple[int, int]] = ()  # of those processes
    in_background: bool = False
    overtaken: bool = False  # work that the script started after it has ended
    trained: bool = False
    ended: bool = False
    failure: Failure | None = None

    @property
    def is_excused(self) -> bool:
        if self.handling is Handling.BACKGROUND:
            return bool(self.failure and self.failure.reason == "Signal")
        return self.handling is not Handling.NONE

    @property
    def is_foreground_work(self) -> bool:
        is_chore = _CHORES.fullmatch(os.path.basename(self.name)) and not self.trained
        return not (self.in_background or is_chore)

    def was_started_before(self, other: "Run") -> bool:
        """Or the loop that runs it was. Programs come to the script socket in any order."""
        own = set(self.start_order) - set(other.start_order)
        return bool(own and other.start_order) and min(own) < other.start_order[0]

    @property
    def is_fatal(self) -> bool:
        """Whether it has failed the worker, whatever the script does next."""
        return bool(self.failure) and self.trained and not self.is_excused


def handling_of(target: str, scripts: Sequence[str]) -> Handling:
    """`target` is a program's path or module, or `-c`. `scripts` are those that led to it."""
    name = os.path.basename(target)
    if _CHORES.fullmatch(name):
        return Handling.CHECKED
    mention = re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])")
    found = []
    for script in scripts:
        commands = list(_commands(script))
        for index, (words, _) in enumerate(commands):
            first = next((word for word in words if word not in _CONDITIONS), "")
            if first not in _NOT_STARTERS and any(map(mention.search, words)):
                found.append(_handling_at(commands, index))
    return max(found, default=Handling.CHECKED)


def traps_sigterm(script: str) -> bool:
    return any(
        words[0] == "trap" and {"TERM", "SIGTERM", "15"} & {word.upper() for word in words[2:]}
        for words, _ in _commands(script)
    )


def left_to_run(runs: Sequence[Run], exited_at: float, now: float) -> list[Run]:
    """The programs that do the work of a script which has exited with 0, as by `nohup ... &`.

    Others only served that work, as a monitor or an inference server does.
    """
    left = [run for run in runs if not run.overtaken]
    has_failed = now > exited_at + _SETUP_S and unforgiven(runs)
    if has_failed or any(run.trained and run.ended for run in runs):
        return [run for run in left if run.trained]
    return [run for run in left if run.trained or run.began > exited_at - _LAST_ACT_S]


def unforgiven(runs: Sequence[Run]) -> Run | None:
    """The failed run that keeps the worker from succeeding.

    A failure is forgiven on two of three grounds: the script provides for it, the program had not
    begun to train, and another program has trained to its end.
    """
    has_trained = any(run.trained and run.ended and not run.failure for run in runs)
    failed = [
        run
        for run in runs
        if run.failure
        and run.is_excused + (not run.trained) + has_trained < 2
        and not (run.handling is Handling.TIMED and run.failure.reason == "Signal")
    ]
    return min(failed, key=lambda run: not run.trained, default=None)


def cause_of_exit(runs: Sequence[Run], code: int) -> Run | None:
    """The failed run that explains the script's exit with `code`, which may be 0."""
    if (found := unforgiven(runs)) or not code:
        return found
    for run in runs[-1:]:
        if run.failure and run.handling is not Handling.IGNORED and _fits(run.failure, code):
            return run
    return None


def _fits(failure: Failure, code: int) -> bool:
    if failure.reason == "Signal":
        return code > 128
    own = re.match(r"exited with code (\d+)", failure.summary)
    return code == (int(own[1]) if own else 1)


def _commands(script: str) -> Iterator[tuple[list[str], str]]:
    """The words of each as written, and the operator after it."""
    words: list[str] = []
    for token in shell.tokens(script):
        if token["word"] == "{":
            words = []  # a function's name
        elif token["word"] and (words or token["word"] not in _OPENERS):
            words.append(token["word"])
        elif words and token["operator"] not in (None, "(", ")"):
            yield words, token["operator"]
            words = []


def _handling_at(commands: Sequence[tuple[list[str], str]], index: int) -> Handling:
    if "timeout" in commands[index][0]:
        return Handling.TIMED
    first = index
    while first and commands[first - 1][1] in ("&&", "||", "|"):
        first -= 1
    if commands[first][0][0] in _CONDITIONS:
        return Handling.CHECKED
    following = [words for words, _ in commands[index + 1 :]] + [[""]]
    for (_, operator), after in zip(commands[index:], following, strict=True):
        if operator == "||" and after[0] not in ("exit", "return"):
            return Handling.IGNORED if after[0] in ("true", ":") else Handling.CHECKED
        if after[0] in ("break", "exit") and operator == "&&":  # a loop of retries
            return Handling.CHECKED
        if operator == "&":
            return Handling.BACKGROUND
        if operator not in ("&&", "|"):
            reads_status = after[0] not in ("echo", "printf") and any(map(_STATUS.search, after))
            return Handling.CHECKED if reads_status else Handling.NONE
    return Handling.NONE
