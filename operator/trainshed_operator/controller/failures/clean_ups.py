"""Ranks that have raised, and whose clean-up keeps the exception from ending them."""

from trainshed_operator.controller.core.group import Member

BLOCKED = "a rank has raised an exception, and its clean-up is blocked"


def are_blocked(members: list[Member]) -> bool:
    """Not while one is at work: the others may be waiting for it to save."""
    stages = {member.state.clean_up for member in members if member.state and member.working}
    return "blocked" in stages and "working" not in stages
