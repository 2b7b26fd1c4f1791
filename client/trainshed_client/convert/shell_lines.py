"""Edits of the scripts that a command gives to a shell."""

import re
from collections.abc import Iterator

from trainshed.launchers import command_line, shell

_PLACING = re.compile(r"nnodes|node-rank|master-(addr|port)|rdzv-.*|standalone")
_FOLLOWS_THE_JOB = re.compile(
    r"""["']?\$[{(]?(PET_)?(NNODES|NODE_RANK|MASTER_ADDR|MASTER_PORT)[})]?["']?"""
)


def renamed(script: str, old: str, new: str) -> str:
    """Once the script has set `old` itself, that is its own variable."""
    assignments = (t for t in shell.tokens(script) if (t["word"] or "").startswith(f"{old}="))
    end = next((token.end() for token in assignments), len(script))
    head = re.sub(rf"(\$[{{(]?){old}\b", rf"\g<1>{new}", script[:end])
    head = re.sub(r"\$\(\(.*?\)\)", lambda sum_: re.sub(rf"\b{old}\b", new, sum_[0]), head)
    return head + script[end:]


def without_placement(script: str) -> tuple[str, list[str]]:
    """Less the flags that give torchrun a size, a rank or an address of its own, and those."""
    cuts = list(_placing_flags(script))
    for start, end, _ in reversed(cuts):
        script = script[:start] + script[end:]
    return script, [flag for _, _, flag in cuts]


def _placing_flags(script: str) -> Iterator[tuple[int, int, str]]:
    tokens: list[re.Match[str]] = []
    for token in shell.tokens(script):
        if token["word"]:
            tokens.append(token)
        elif token["operator"]:
            yield from _in_statement(tokens)
            tokens = []


def _in_statement(tokens: list[re.Match[str]]) -> Iterator[tuple[int, int, str]]:
    words = [token[0] for token in tokens]
    for index in range(len(words)):
        if (found := command_line.recognise(words[index:])) and found[0].is_torchs:
            launch, before = command_line.read(words[index:]), len(words) - len(found[1]) - 1
            for flag in launch.flags if launch else ():
                last = before + len(flag.words)
                if _PLACING.fullmatch(flag.name) and not _FOLLOWS_THE_JOB.fullmatch(
                    flag.value or ""
                ):
                    yield tokens[before].end(), tokens[last].end(), " ".join(flag.words)
                before = last
            return
