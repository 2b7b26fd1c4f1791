"""Reads Ray's public exceptions, to tell a failure's cause from its echoes. Imports no Ray."""

import re

# Part of the cluster has gone: whatever took it has the better account.
_LOSSES = {"LocalRayletDiedError", "NodeDiedError", "ObjectLostError", "RayActorError", "RpcError"}
# In a traceback, the first line that is not indented after one that is.
_RAISED = re.compile(r"^ +.*\n([A-Za-z_][\w.<>()]*(?:: .*)?)$", re.MULTILINE)
_WRAPPER = re.compile(r"[\w.]*\b(RayTaskError|UserCodeException|ActorDiedError)\b")
_COLOUR = re.compile(r"\x1b\[\d+m")


def says_peer_has_gone(error: BaseException) -> bool:
    origin = _origin(error)
    return _is_one_of(origin, _LOSSES) and not _failed_in_constructor(origin)


def headline(error: BaseException, message: str) -> str | None:
    """What a task or an actor raised. Ray keeps that only as text, deep in its own message."""
    if not (_is_one_of(error, {"RayTaskError"}) or _failed_in_constructor(error)):
        return None
    lines: list[str] = _RAISED.findall(_COLOUR.sub("", message))
    own = [line for line in lines if not _WRAPPER.match(line)]
    return f"{own[-1]} (in a Ray task)" if own else None


def _origin(error: BaseException) -> BaseException:
    while _is_one_of(error, {"RayTaskError"}):
        error = vars(error)["cause"]
    return error


def _failed_in_constructor(error: BaseException) -> bool:
    return _is_one_of(error, {"RayActorError"}) and getattr(error, "actor_init_failed", False)


def _is_one_of(error: BaseException, names: set[str]) -> bool:
    return any(
        kind.__name__ in names and kind.__module__.startswith("ray.")
        for kind in type(error).__mro__
    )
