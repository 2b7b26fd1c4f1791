"""What the agent and its template say to each other. Both come from one archive.

The template sends one `Report`. For each fork the agent sends a socket, on which the template gives
an empty line once the fork is the agent's child. When a worker is needed, the agent sends its
descriptors there, the fork answers with its pid, and the agent with an `Order`. A fork that gets
none exits without having run anything.
"""

import dataclasses
import json

TEMPLATE_FLAG = "--template"  # as in worker/boot.py


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    socket: int
    modules: list[str]
    user_directories: list[str]
    needs_cuda: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    problem: str = ""
    top_level_names: list[str] = dataclasses.field(default_factory=list)
    variables_read: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by package


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    argv: list[str]  # of a fresh worker
    command: list[str]  # for the runner
    variables: dict[str, str]
    socket_variable: str  # names the descriptor that comes after stdout and stderr
    # Where a worker that starts over leaves the reason. None if it cannot start over.
    refusal_file: str | None


def encode(message: Setup | Report | Order) -> bytes:
    return json.dumps(dataclasses.asdict(message)).encode() + b"\n"


def fresh_workers_note(reason: str) -> str:
    return f"workers start afresh, which is slower than forking: {reason}"
