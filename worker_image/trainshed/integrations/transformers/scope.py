"""Patches that last for a part of one call. On an instance, they enclose a subclass's methods."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Scope(contextlib.ExitStack):
    def set(self, owner: object, **values: object) -> None:
        attributes = vars(owner)
        for name, value in values.items():
            if name in attributes:
                self.callback(attributes.__setitem__, name, attributes[name])
            else:
                self.callback(attributes.pop, name, None)
            attributes[name] = value

    def wrap(self, owner: object, **hooks: Callable[..., Any]) -> None:
        """A hook gets the function that it stands in for, and then that function's arguments."""
        for name, hook in hooks.items():
            self.set(owner, **{name: _around(getattr(owner, name), hook)})


def _around(function: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(function, *args, **kwargs)

    return hooked
