"""Runs Ray Train programs on trainshed. All use of Ray's internals is in this package."""

import functools
import os

from trainshed.integrations.ray import patches
from trainshed.runtime import import_hooks


def install() -> None:
    """Have Ray patched if this process imports it, or has already."""
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    _watch_imports()


@functools.cache
def _watch_imports() -> None:
    import_hooks.after_import(patches.BY_MODULE)
