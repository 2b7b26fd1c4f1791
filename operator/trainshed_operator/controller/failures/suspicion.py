"""Doubt about nodes or their links, which has the pods tested before the next attempt."""

from trainshed.protocol import redaction
from trainshed_operator.api.suspicion import Suspicion
from trainshed_operator.controller.core.draft import Draft

_MAX_NODES = 16
_MAX_REASON_CHARACTERS = 200


def note(draft: Draft, node: str | None, why: str) -> None:
    """`node` is None if any may be at fault."""
    before = draft.controller.suspicion
    nodes = [name for name in (before.nodes if before else ()) if name != node]
    draft.controller.suspicion = Suspicion(
        reason=redaction.without_credentials(why)[:_MAX_REASON_CHARACTERS],
        nodes=[*nodes, node][-_MAX_NODES:] if node else nodes,
    )


def clear(draft: Draft) -> None:
    draft.controller.suspicion = None
