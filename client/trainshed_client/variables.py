"""A container's variables, in whose values the kubelet expands $(NAME) and reads $$ as $."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def literal(name: str, text: str) -> dict[str, str]:
    """An EnvVar that reaches the program as `text`."""
    return {"name": name, "value": re.sub(r"\$(?=[$(])", "$$", text)}


def expanded(value: str, earlier: Mapping[str, str]) -> str:
    """What the program gets for `value`, given the variables that are defined before it."""
    return _REFERENCE.sub(
        lambda found: "$" if found[0] == "$$" else earlier.get(found[1], found[0]), value
    )


def has_reference(value: str) -> bool:
    return any(found[0] != "$$" for found in _REFERENCE.finditer(value))
