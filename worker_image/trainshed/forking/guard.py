"""Hides the template's libraries from a forked worker until its program imports them.

That import is where a fresh worker would have read the environment and searched `sys.path`. If the
program, or a library that it imported first, has changed what would be found, the worker starts
over. `plan` has made sure that what it then repeats is harmless.
"""

import copy
import importlib.machinery
import os
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import NoReturn

from trainshed.forking import import_scan, libraries


class Guard:
    """An import finder and its loader."""

    def __init__(
        self,
        variables_read: Mapping[str, Collection[str]],
        top_level_names: Collection[str],
        start_over: Callable[[str], NoReturn],
    ) -> None:
        self._variables_read = variables_read
        self._top_level_names = top_level_names
        self._start_over = start_over
        self._environment = dict(os.environ)
        self._path = list(sys.path)
        self._hidden: dict[str, dict[str, types.ModuleType]] = {}
        for name in list(sys.modules):
            if (package := name.partition(".")[0]) in libraries.PACKAGES:
                self._hidden.setdefault(package, {})[name] = sys.modules.pop(name)

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._hidden:
            return None
        original = self._hidden[name][name].__spec__
        assert original
        spec = copy.copy(original)
        spec.loader, spec.loader_state = self, original  # type: ignore[assignment]
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        module = self._hidden[spec.name][spec.name]
        for package in libraries.PACKAGES[: libraries.PACKAGES.index(spec.name) + 1]:
            if package in self._hidden:
                if change := self._change(package):
                    self._start_over(f"{change} before {spec.name} is imported")
                sys.modules.update(self._hidden.pop(package))
        return module

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        module.__spec__ = module.__spec__.loader_state
        if not self._hidden:
            # A new list: another thread may be going through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _change(self, package: str) -> str | None:
        for name in sorted({name for name, _ in os.environ.items() ^ self._environment.items()}):
            is_native = libraries.IMPORT_VARIABLES[package].match(name)
            if is_native or name in self._variables_read.get(package, ()):
                return f"{name} is set"
        # What comes after the libraries cannot take their place.
        last = max((i for i, entry in enumerate(sys.path) if entry in self._path), default=0)
        added = [entry for entry in sys.path[:last] if entry not in self._path]
        if file := import_scan.shadowing(self._top_level_names, map(str, added)):
            return f"{file} is put on sys.path"
        return None
