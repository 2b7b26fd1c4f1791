"""What the agent knows of one worker's program: how it is started, and what it imports."""

import dataclasses
from typing import Any

from trainshed.launchers import python_command, world
from trainshed.standby import setting
from trainshed.standby.handover import Message


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lesson:
    interpreter: list[str]  # with its flags
    command: list[str]
    directory: str
    variables: dict[str, str | None]  # as changes to what every worker of the pod gets
    assignment: dict[str, Any]
    record: Message  # as `standby.recorder` makes it
    placed: bool = True  # it is from this pod, whose ranks are likely to stay

    def is_about(self, interpreter: list[str], command: list[str]) -> bool:
        """Whether it is the same program, perhaps with other arguments."""
        return interpreter == self.interpreter and _entry(command) == _entry(self.command)

    def extends(self, old: "Lesson") -> bool:
        """Whether a standby that has learnt `old` can go on with this one."""
        return self._start() == old._start() and all(
            self.record[key][: len(old.record[key])] == old.record[key]
            for key in ("steps", "settings")
        )

    def value_at(self, step: str, variable: str) -> str | None:
        """What the program had made of `variable` when it came to `step`."""
        steps, settings = self.record["steps"], self.record["settings"]
        return next((settings[at].get(variable) for name, at, _ in steps if name == step), None)

    def _start(self) -> object:
        kept = {k: v for k, v in self.variables.items() if k not in world.NEW_VARIABLES}
        return self.interpreter, self.command, self.directory, self.placed, kept


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bar:
    """A step at which a worker that had been a standby had to give up. Standbys stop before it."""

    step: str
    why: str
    variable: str
    value: str | None
    attempt: int


def first_obstacle(started: Message, offer: Message) -> str | None:
    """The interpreter and native code have read what a standby `started` with, unseen."""
    old, new = (
        {**one["variables"], setting.DIRECTORY: one["directory"]} for one in (started, offer)
    )
    names = filter(setting.matters_unread, setting.changes(old, new))
    return next(
        (f"{setting.describe(name)} is not the same in each attempt" for name in names), None
    )


def _entry(command: list[str]) -> object:
    parsed = python_command.parse(command) if command else None
    return parsed and (parsed.kind, parsed.target)
