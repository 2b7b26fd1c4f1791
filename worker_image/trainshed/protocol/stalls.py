"""What an agent tells the operator of ranks that get nowhere. A rank's report has a bounded size.

Ranks are the job's. No report lists a group's members: they are the ranks that name the group.
"""

import dataclasses
from typing import Literal

MAX_RANKS = 16  # of one pod
MAX_GROUPS = 32
MAX_GROUPS_WITH_CALLS = 4
MAX_CALLS = 8  # of one group
MAX_PEERS = 32
MAX_STACK_CHARACTERS = 2000
OWN_GROUP = "trainshed"  # the name of the one that `report()` and its like are counted in

# - `blocked`: it is in one native call, as a rank that waits for its peers is.
# - `active`: it runs Python code, sleeps, reads, or waits for a queue.
# - `silent`: it does not answer. `wedged`: and it sleeps in the kernel, in a GPU's driver.
# - `frozen`: a signal or a debugger has stopped it. `hampered`: that has stopped a child of it.
# - `finished`: its program has ended well. `failed`: it has not.
State = Literal["blocked", "active", "silent", "wedged", "frozen", "hampered", "finished", "failed"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Group:
    """A rank's count of the collectives in one process group."""

    id: str  # the same in all of its ranks
    name: str
    size: int
    begun: int = 0
    done: int = 0  # all up to this one are known to be over
    # Around the first that is not, by number: "all_reduce of 4 float32". Peers' must be equal.
    calls: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(kw_only=True)
class Peer:
    """The sends and receives that a rank has begun with another, and what the latest held."""

    rank: int
    sends: int = 0
    receives: int = 0
    sent: str = ""
    received: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Position:
    """How far a rank has come in its exchanges with the others. The latest used are first."""

    groups: list[Group] = dataclasses.field(default_factory=list)
    peers: list[Peer] = dataclasses.field(default_factory=list)
    receives_from_any: bool = False
    has_left: bool = False  # it has destroyed its process groups


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankReport:
    rank: int
    state: State
    position: Position | None = None  # None if it could not tell
    has_waited: bool = False  # it has begun no exchange for a while, or had not when it ended
    inside: str = ""  # the call of torch.distributed that its main thread is in
    place: str = ""  # the program's own innermost frame: "train.py:9 in main"
    stack: str = ""
    is_stale: bool = False  # those two are from its last answer, and it may have gone on
