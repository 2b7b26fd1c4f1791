"""Runs a script, a module or a string as the interpreter itself would."""

import builtins
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import sys
import traceback
import types
from typing import Any

from trainshed.launchers.python_command import PythonCommand
from trainshed.runtime import entry, failures, fates


def run(command: PythonCommand) -> None:
    namespace = install_main_module()
    sys.orig_argv = command.argv()
    sys.argv = [command.target if command.kind == "script" else command.kind, *command.args]
    name = "-c" if command.kind == "-c" else command.target
    load = {"script": _load_script, "-m": _load_module, "-c": _load_string}[command.kind]
    try:
        code = load(command.target, namespace)
    except SyntaxError as error:
        raise entry.unloadable(name, error) from error
    try:
        exec(code, namespace)
    except (ModuleNotFoundError, SyntaxError) as error:
        if _raised_by_top_level_import(error):
            raise entry.unloadable(name, error) from error
        raise


def install_main_module() -> dict[str, Any]:
    """Replace `__main__` with an empty module, and return its namespace."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    if "__mp_main__" in sys.modules:  # multiprocessing's name for it, in its children's pickles
        sys.modules["__mp_main__"] = module
    vars(module).update(
        __builtins__=builtins, __annotations__={}, __loader__=importlib.machinery.BuiltinImporter
    )
    return vars(module)


def _load_string(source: str, _namespace: dict[str, Any]) -> types.CodeType:
    _prepend_to_path("")
    fates.command = source
    return compile(source, "<string>", "exec", dont_inherit=True)


def _load_module(name: str, namespace: dict[str, Any]) -> types.CodeType:
    _prepend_to_path(os.getcwd())
    spec = entry.find_module(name)
    if spec.submodule_search_locations is not None:
        spec = entry.find_module(f"{name}.__main__")
    sys.argv[0] = spec.origin or name
    return _load_spec(spec, namespace)


def _load_script(target: str, namespace: dict[str, Any]) -> types.CodeType:
    path = os.path.join(os.getcwd(), target)
    if finder := pkgutil.get_importer(path):  # a directory or a zip file
        sys.path.insert(0, path)
        if spec := finder.find_spec("__main__"):
            return _load_spec(spec, namespace)
        raise entry.not_found(f"found no __main__.py in {path}")
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        raise entry.not_found(f"cannot open the script {path}: {error.strerror}") from None
    _prepend_to_path(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None)
    if source.startswith(importlib.util.MAGIC_NUMBER):
        loader = namespace["__loader__"] = importlib.machinery.SourcelessFileLoader(
            "__main__", path
        )
        code = loader.get_code("__main__")
        assert code
        return code
    namespace["__loader__"] = importlib.machinery.SourceFileLoader("__main__", path)
    return compile(source, path, "exec", dont_inherit=True)


def _load_spec(spec: importlib.machinery.ModuleSpec, namespace: dict[str, Any]) -> types.CodeType:
    get_code = getattr(spec.loader, "get_code", None)
    code: types.CodeType | None = get_code(spec.name) if get_code else None
    if code is None:
        raise entry.not_found(f"found no Python code in the module {spec.name!r} ({spec.origin})")
    namespace.update(
        __file__=spec.origin,
        __cached__=spec.cached,
        __loader__=spec.loader,
        __package__=spec.parent,
        __spec__=spec,
    )
    return code


def _prepend_to_path(directory: str) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, directory)


def _raised_by_top_level_import(error: BaseException) -> bool:
    """A script's imports and its work are one run, but the work is mostly inside functions."""
    frames = traceback.walk_tb(failures.user_frames(error.__traceback__))
    return all(
        frame.f_code.co_name == "<module>" or frame.f_code.co_filename.startswith("<frozen ")
        for frame, _ in frames
    )
