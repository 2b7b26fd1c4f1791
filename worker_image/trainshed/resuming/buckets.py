"""The order of DDP's gradients, on which the last bit of a sum over three or more ranks depends.

DDP takes its first step in a guessed order, and all others in the order that it saw in the first.
"""

import sys
from typing import Any


def order(model: Any) -> list[int] | None:
    """Between two steps, on every rank. It allocates as much as the gradients take."""
    if not _is_reordered(model):
        return None
    model.reducer._rebuild_buckets()  # as the second step would
    places = {id(parameter): place for place, parameter in enumerate(model.parameters())}
    buckets = model.reducer._get_zeros_like_grad_buckets()
    return [places[id(parameter)] for bucket in buckets for parameter in bucket.parameters()]


def restore(model: Any, places: list[int] | None) -> None:
    """Show DDP a first step in that order, which changes no weight."""
    if not (places and _is_reordered(model)):
        return
    parameters = list(model.parameters())
    if sorted(places) != [place for place, one in enumerate(parameters) if one.requires_grad]:
        return  # another program saved it, with other parts frozen
    model.reducer.prepare_for_backward([])
    for parameter in (parameters[place] for place in places):
        parameter.backward(sys.modules["torch"].zeros_like(parameter))
    model.zero_grad()
    model.reducer._rebuild_buckets()  # now, since a later call may restore before any step


def _is_reordered(model: Any) -> bool:
    if not hasattr(getattr(model, "reducer", None), "_get_zeros_like_grad_buckets"):
        return False
    is_plain = not (model.find_unused_parameters or model.static_graph)
    return is_plain and bool(model.process_group.size() > 2)
