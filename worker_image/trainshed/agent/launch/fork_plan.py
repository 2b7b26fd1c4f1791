"""Decides what a job's template imports, or why the job can have none."""

import dataclasses
import os
import sys
from collections.abc import Mapping

from trainshed.agent.launch import commands
from trainshed.forking import import_scan, libraries, source
from trainshed.launchers.python_command import PythonCommand
from trainshed.protocol.job import Job

SWITCH_VARIABLE = "TRAINSHED_FORK"

_PLAIN_FLAGS = set("-uBO")  # the others change where imports look, or what they say
_TORCH_FRAMEWORKS = (None, "torch", "torchft")
_RUN_AT_STARTUP = ("sitecustomize", "usercustomize")


class CannotFork(Exception):  # noqa: N818
    """Workers must be executed afresh. The message says why, unless there was nothing to gain."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    interpreter: tuple[str, ...]  # with its flags
    modules: tuple[str, ...]
    user_directories: tuple[str, ...]  # ahead of the libraries on a worker's path
    guarded: bool  # nothing of ours runs before the program, so a worker can still start over


def make(job: Job, program: commands.Program, work_dir: str, variables: Mapping[str, str]) -> Plan:
    command = program.command
    if variables.get(SWITCH_VARIABLE) == "0":
        raise CannotFork()
    if program.per_pod or isinstance(command, tuple):
        raise CannotFork("the command is a launcher, or not a `python ...` one")
    if command and not set("".join(command.flags)) <= _PLAIN_FLAGS:
        raise CannotFork(f"the interpreter has the flags {' '.join(command.flags)}")
    if not command and job.framework not in (*_TORCH_FRAMEWORKS, "none"):
        raise CannotFork(f"the framework {job.framework} runs before the program's imports")

    directories = _user_directories(job, command, work_dir)
    guarded = bool(command) and not job.start_ray
    found = _scan_imports(job, command, work_dir, [*directories, *_python_path(variables)], guarded)
    opening = set(found.opening)
    if not command and job.framework in _TORCH_FRAMEWORKS:
        opening.add("torch")
    if job.start_ray:
        opening.add("ray.data" if job.datasets else "ray")
    modules = _modules(opening)
    if not modules:
        if not (later := _modules(found.imports)):
            raise CannotFork()
        if found.obstacle:
            raise CannotFork(f"{found.obstacle} before {later[0]} is imported")
        raise CannotFork(f"the program imports {later[0]} only inside a function or a branch")
    if "torch" in modules and _trains_with_default_settings(found):
        modules[1:1] = libraries.TRAINING_MODULES
    if file := import_scan.shadowing((*libraries.PACKAGES, *_RUN_AT_STARTUP), directories):
        raise CannotFork(f"the program brings its own {file}")
    return Plan(
        interpreter=(command.interpreter, *command.flags) if command else (sys.executable,),
        modules=tuple(modules),
        user_directories=directories,
        guarded=guarded,
    )


def _user_directories(job: Job, command: PythonCommand | None, work_dir: str) -> tuple[str, ...]:
    if not command or command.kind != "script":
        return (work_dir,)
    script = os.path.realpath(os.path.join(work_dir, command.target))
    home = script if os.path.isdir(script) else os.path.dirname(script)
    return (home, work_dir) if job.files and home != work_dir else (home,)


def _python_path(variables: Mapping[str, str]) -> list[str]:
    entries = variables.get("PYTHONPATH", "").split(os.pathsep)
    return [entry for entry in entries if entry and not entry.rstrip("/").endswith("-packages")]


def _scan_imports(
    job: Job, command: PythonCommand | None, work_dir: str, directories: list[str], guarded: bool
) -> import_scan.ImportScan:
    found = import_scan.ImportScan(directories, path_may_change=guarded)
    if not command:
        for reference in (*job.callbacks, *job.datasets.values(), job.train_loop or ""):
            found.add_module(reference.partition(":")[0])
    elif command.kind == "-m":
        found.add_module(command.target, as_main=True)
    elif command.kind == "-c":
        found.add_main(import_scan.File("-c", source.read(command.target, "", is_main=True)))
    else:
        script = os.path.join(work_dir, command.target)
        for path in (script, os.path.join(script, "__main__.py")):
            if file := import_scan.read_file(path, "", is_main=True):
                found.add_main(file)
    return found


def _modules(imports: set[str]) -> list[str]:
    def has(package: str) -> bool:
        return any(libraries.is_within(name, package) for name in imports)

    needs_torch = any(map(has, libraries.IMPORT_TORCH))
    return [name for name in libraries.MODULES if has(name) or (name == "torch" and needs_torch)]


def _trains_with_default_settings(found: import_scan.ImportScan) -> bool:
    return bool(found.words & libraries.TRAINING_WORDS) and not any(
        name == source.ANY_VARIABLE or libraries.TRAINING_VARIABLES.match(name)
        for name in found.variables_set
    )
