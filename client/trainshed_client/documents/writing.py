"""YAML that is fit for Git, and that kubectl reads back exactly."""

import re
from typing import Any

import yaml

from trainshed_client.documents import scalars

_STR = "tag:yaml.org,2002:str"
# What a block cannot hold exactly: a parser drops these, refuses them, or takes them for newlines.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|^\t")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> Any:
        # PyYAML would put a whole program on one line for a single tab or trailing space.
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = bool(scalar.strip())
        return analysis


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    if _NEEDS_ESCAPE.search(text):
        return dumper.represent_scalar(_STR, text, '"')
    if "\n" in text:
        return dumper.represent_scalar(_STR, text, "|")
    plain = isinstance(scalars.resolve(text), str)
    return dumper.represent_scalar(_STR, text, None if plain else "'")


_Dumper.add_representer(str, _represent_text)


def dump(obj: dict[str, Any]) -> str:
    return yaml.dump(obj, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
