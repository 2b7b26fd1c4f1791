"""Lint warnings for a spec that `submit` has built."""

import json
import posixpath

from trainshed_client.credentials import detection
from trainshed_client.specs.request import Tree


def missing_script(spec: Tree) -> list[str]:
    """Warnings for a spec with packed files. They are no errors, as the image may have the file."""
    script = next((word for word in spec.get("command", ()) if word.endswith(".py")), "/")
    if (
        script.startswith(("/", "-"))
        or " " in script
        or posixpath.normpath(script) in spec.get("files", {})
    ):
        return []
    return [f"Warning: {script!r} is not among the packed files."]


def exposed_tokens(spec: Tree) -> list[str]:
    """Warnings for tokens in what has to reach the program word for word."""
    return [
        f"Warning: {field} holds {what}, and whoever can read the job can read it. Pass it with -e."
        for field in ("command", "trainLoopConfig")
        if (what := detection.issued_token(json.dumps(spec.get(field))))
    ]
