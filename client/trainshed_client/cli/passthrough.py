"""Tells our options from those of the user's program, for `submit` and `run`."""

import os
import shutil
from typing import Any

import typer
import typer.core

from trainshed_client import argv


class Passthrough(typer.core.TyperCommand):
    """Our options end at the first word of the argument `command`, or at a `--`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.allow_interspersed_args = False
        parsed, _, _ = self.make_parser(ctx).parse_args([*args])
        words = parsed.get("command")
        if isinstance(words, tuple | list) and words and not ctx.resilient_parsing:
            if self.takes_as_file(words[0]):
                ctx.allow_interspersed_args = True
            elif args[: -len(words)][-1:] != ["--"] and not argv.why_not_runnable(words):
                self._refuse_misplaced(ctx, [*words])
        return super().parse_args(ctx, args)

    def takes_as_file(self, word: str) -> bool:
        return word.endswith(argv.MANIFEST_SUFFIXES)

    def _refuse_misplaced(self, ctx: Any, words: list[str]) -> None:
        """Either guess could be costly: a `--dry-run` that went to the script would start a job."""
        params = self.get_params(ctx)
        ours = {flag for p in params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
        flags = (word.partition("=")[0] for word in words[1:])
        if ours_too := next((flag for flag in flags if flag in ours), None):
            raise typer.BadParameter(
                f"{ours_too} follows the command. If it is for trainshed, put it before {words[0]}."
                f" If it is for your program, put -- before {words[0]}."
            )


class ManifestOrPassthrough(Passthrough):
    def takes_as_file(self, word: str) -> bool:
        return is_manifest(word)


def is_manifest(word: str) -> bool:
    """Or else it is a program. A manifest may have any name, as a pipe has."""
    if word == "-" or word.lower().endswith(argv.MANIFEST_SUFFIXES):
        return True
    if os.path.isdir(word) and os.sep not in word:  # a project may have a directory named python
        return False
    return os.path.exists(word) and not (word.endswith((".py", ".sh")) or shutil.which(word))
