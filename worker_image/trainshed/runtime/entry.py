"""Finds the user's entry module, and says what was looked for when it cannot be had."""

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable

from trainshed import errors
from trainshed.runtime import failures


def load(reference: str, what: str) -> object:
    """Import the object that `module:name` names."""
    module_name, _, name = reference.partition(":")
    spec = find_module(module_name)
    try:
        __import__(module_name)  # unlike `import_module`, this leaves no frames in a traceback
    except (ModuleNotFoundError, SyntaxError) as error:
        raise unloadable(module_name, error) from error
    try:
        return functools.reduce(getattr, name.split("."), sys.modules[module_name])
    except AttributeError:
        raise not_found(
            f"found no {what} {name!r} in the module {module_name!r} ({spec.origin})"
        ) from None


def load_function(reference: str) -> Callable[..., object]:
    found = load(reference, "function")
    if not callable(found):
        summary = f"cannot call {reference}: its type is {type(found).__name__}"
        raise errors.PermanentError("EntrypointInvalid", summary)
    return found


def find_module(name: str) -> importlib.machinery.ModuleSpec:
    """Import the packages above the module `name`, but not the module."""
    spec = None
    try:
        if name and not name.startswith("."):
            spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise unloadable(name, error) from error
    except SyntaxError as error:
        raise unloadable(name, error) from error
    if spec is None:
        places = ", ".join(entry or "." for entry in sys.path)
        raise not_found(f"found no module {name!r} on its path: {places}")
    return spec


def not_found(summary: str) -> errors.PermanentError:
    return errors.PermanentError("EntrypointNotFound", summary)


def is_unloadable(error: BaseException) -> bool:
    return isinstance(error, errors.PermanentError) and error.reason == "EntrypointInvalid"


def unloadable(name: str, error: Exception) -> errors.PermanentError:
    summary = f"cannot load {name!r} with {sys.executable}: {failures.headline(error)}"
    return errors.PermanentError("EntrypointInvalid", summary)
