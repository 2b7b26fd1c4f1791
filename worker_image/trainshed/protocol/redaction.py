"""Takes credentials out of text that is bound for a status, an Event, a log or a metric.

The text is a tenant's, so every step takes time in proportion to its length.
"""

import re
from collections.abc import Callable
from typing import Any

Clean = Callable[[str], str]

_WORD = re.compile(r"\S+")
# HTTP clients quote a bare path too: "Max retries exceeded with url: /key?X-Amz-Signature=...".
_NAMED_QUERY = re.compile(r"\?[\w.%-]+=[^'\"]*")
_ANY_QUERY = re.compile(r"\?[^'\"]*")
# A secret key may hold an unescaped `/` or `@`, so after a `:` all goes up to the last `@`.
# But in these schemes `name:8020/` is a host and its port, and a later `@` belongs to the path.
_HOST_AND_PORT = r"(?:(?<=hdfs://)|(?<=http://)|(?<=https://))[^/:@]*:\d{1,5}/"
_AFTER_SCHEME = r"(?:(?<=://)|(?<=\w:/)(?!/))"  # a URL that was taken for a path keeps one slash
_USER_INFO = re.compile(rf"{_AFTER_SCHEME}(?!{_HOST_AND_PORT})[^/:]*(:.*)?@")
_PASSWORD_LIKE_A_QUERY = re.compile(r"(?<=://)[^/:?@\[]*:(?!\d+\?)[^/?@]*\?[^/@]*@")
_AZURE_CONTAINER = re.compile(r"\b(abfs|wasb)s?://[a-z0-9-]+@[^@]*$")  # a place, not a user


def without_credentials(text: str) -> str:
    """`text` without the `user:password@` and the query string of any URL in it."""
    if "/" not in text or ("@" not in text and "?" not in text):
        return text
    return _WORD.sub(lambda word: _clean(word.group()), text)


def in_json(value: Any, clean: Clean, clean_key: Clean | None = None) -> Any:
    """Clean each string of a JSON value. Cleaning its text could break the quoting."""
    if isinstance(value, dict):
        clean_key = clean_key or clean
        return {clean_key(key): in_json(item, clean, clean_key) for key, item in value.items()}
    if isinstance(value, list):
        return [in_json(item, clean, clean_key) for item in value]
    return clean(value) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Text that JSON, the API server and a terminal all take: no surrogates, no control codes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c.isspace() else "\ufffd" for c in text)


def _clean(word: str) -> str:
    word = _remove_after("/", _NAMED_QUERY, _PASSWORD_LIKE_A_QUERY.sub("", word))
    # The search ends at the last `@`, or each `://` after it would be followed to the word's end.
    end = word.replace("@sha256:", " sha256:").rfind("@") + 1
    if end and not (word.count("@") == 1 and _AZURE_CONTAINER.search(word)):
        word = _USER_INFO.sub("", word[:end]) + word[end:]
    return _remove_after("://", _ANY_QUERY, word)


def _remove_after(marker: str, unwanted: re.Pattern[str], word: str) -> str:
    before, found, after = word.partition(marker)
    return before + found + unwanted.sub("", after)
