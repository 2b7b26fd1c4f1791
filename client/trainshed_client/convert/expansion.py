"""Kubernetes fills in $(NAME) in a container's command, and nothing does in ours."""

import re
import shlex

from trainshed_client.convert.origin import Origin
from trainshed_client.convert.pods import Pod

_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_]\w*)\)")
_INJECTED = re.compile(
    r"(NODE_|LOCAL_)?RANK|NNODES|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|PET_\w+|JOB_COMPLETION_INDEX"
)
_NOT_SET = re.compile(
    r"\$[({]?PET_(?!(NNODES|NPROC_PER_NODE|NODE_RANK|MASTER_ADDR|MASTER_PORT)\b)\w+\b(?!:?[-=])[)}]?"
)

Pieces = list[tuple[str, bool]]  # text, and the names of the variables that only the pod knows


def of(words: list[str], pod: Pod, origin: Origin) -> list[Pieces]:
    if found := _NOT_SET.search(" ".join(words)):
        pod.source.refuse(origin.path, f"uses {found[0]}, which is not set here: remove it")
    return [_pieces(word, pod, origin) for word in words]


def needs_shell(words: list[Pieces]) -> bool:
    return any(is_late for word in words for _, is_late in word)


def command(words: list[Pieces]) -> list[str]:
    if not needs_shell(words):
        return ["".join(text for text, _ in word) for word in words]
    quoted = (
        "".join(
            f'"${{{text}}}"' if is_late else shlex.quote(text) for text, is_late in word if text
        )
        for word in words
    )
    return ["sh", "-c", "exec " + " ".join(word or "''" for word in quoted)]


def _pieces(word: str, pod: Pod, origin: Origin) -> Pieces:
    literals = pod.literals
    defined = {variable.get("name") for variable in pod.main.get("env", ())}
    found, position = [], 0
    for match in _REFERENCE.finditer(word):
        found.append((word[position : match.start()], False))
        position, name = match.end(), match[1]
        if not name or name in literals:
            found.append((literals[name] if name else "$", False))
        elif name in defined or (
            name.isupper() and "envFrom" in pod.main and not _INJECTED.fullmatch(name)
        ):
            found.append((name, True))
        elif _INJECTED.fullmatch(name):
            ours = origin.renamed.get(name, name)
            found.append(("PET_NNODES" if ours == "NNODES" else ours, True))
        else:
            found.append((match[0], False))
    return [*found, (word[position:], False)]
