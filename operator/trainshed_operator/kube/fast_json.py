"""JSON by pydantic, which is quick. Python's own takes deep nesting and lone surrogates."""

import json
from typing import Any

import pydantic_core


def encode(value: object) -> bytes:
    try:
        return pydantic_core.to_json(value)
    except ValueError:
        return json.dumps(value).encode()


def decode(data: bytes) -> Any:
    try:
        # Its cache would keep thousands of dead jobs' names and UIDs, and saves no time.
        return pydantic_core.from_json(data, cache_strings=False)
    except ValueError:
        return json.loads(data)
