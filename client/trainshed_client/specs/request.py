"""Turns the options of `submit`, `run` and `scale` into parts of a spec."""

import copy
import dataclasses
import json
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trainshed.dependencies import requirements
from trainshed_client import argv
from trainshed_client.variables import literal
from trainshed_operator.api import names, runtime_ref
from trainshed_operator.workers.manifests import template

Tree = dict[str, Any]

NO_REQUIREMENTS = "none"

_LONGEST_STEM = 40
_LAUNCHES = {"perworker": "PerWorker", "perpod": "PerPod"}
_VOLUME = re.compile(r"([a-z0-9][a-z0-9.-]*):(/[^:]*)(:ro)?")
_SECRET = re.compile(r"([^=]+)=([^:]+):(.+)")


class OptionError(ValueError):
    """The options cannot be read, or contradict each other."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Size:
    workers: str | None = None  # N, or MIN:MAX
    least: int | None = None
    most: int | None = None

    def changes(self, present: Mapping[str, Any]) -> Tree:
        """What to merge into the scalingConfig `present`, in which None removes a field."""
        least, most = self.least, self.most
        if self.workers is not None:
            if least is not None or most is not None:
                raise OptionError("give --workers, or --min-workers and --max-workers, not both")
            if not (found := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", self.workers)):
                raise OptionError(f"the workers are a number or MIN:MAX, not {self.workers!r}")
            least, most = int(found[1]), int(found[2] or found[1])
            if not found[2] and "maxWorkers" not in present:
                return {"numWorkers": least}
        bounds = _given({"minWorkers": least, "maxWorkers": most})
        if not bounds or "maxWorkers" in present:
            return bounds
        fixed = present.get("numWorkers", 1)  # stays as the bound that was left out
        return {"numWorkers": None, "minWorkers": fixed, "maxWorkers": fixed} | bounds


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    command: Sequence[str] = ()
    function: str | None = None
    config: str | None = None
    launch: str | None = None
    name: str | None = None
    runtime: str | None = None
    image: str | None = None
    size: Size = Size()
    workers_per_pod: int | None = None
    spare_pods: int | None = None
    gpu: bool = False
    gpus_per_worker: int | None = None
    cpu: str | None = None
    memory: str | None = None
    accelerator: str | None = None
    env: Sequence[str] = ()
    secrets: Sequence[str] = ()
    labels: Sequence[str] = ()
    storage: str | None = None
    keep: Sequence[str] = ()
    run_name: str | None = None
    max_failures: int | None = None
    check_nodes: bool | None = None
    queue: str | None = None
    volumes: Sequence[str] = ()
    requirements: str | None = None
    pip: Sequence[str] = ()
    setup: str | None = None

    def manifest(self, environment: Mapping[str, str], base: Tree | None = None) -> Tree:
        """`base` with these options laid over it, or a job made of them alone."""
        if self.command and self.function:
            raise OptionError("give a command or --function, not both")
        if self.command and self.command[0].endswith(argv.MANIFEST_SUFFIXES):
            raise OptionError(f"a manifest is given with -f: trainshed submit -f {self.command[0]}")
        if self.command and (reason := argv.why_not_runnable(self.command)):
            raise OptionError(reason + self._advice())
        if not (base or self.command or self.function):
            raise OptionError("say what to run, as in `trainshed submit -- python train.py`")
        base = base or {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "metadata": {"name": self._stem()},
        }
        labels = dict(_pair(label, "--label") for label in self.labels)
        queue = _given({names.QUEUE_LABEL: self.queue})
        metadata = _given({"name": self.name, "labels": labels | queue})
        spec = self._spec(base.get("spec", {}), environment)
        try:
            json.dumps(spec, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # the API server would put U+FFFD in its place
            raise OptionError("an argument or a variable is not UTF-8") from None
        return merged(base, {"metadata": metadata, "spec": spec})

    def _advice(self) -> str:
        if self.gpu and self.command[0].isdigit():
            return ". --gpu takes no value: give --workers, or --gpus-per-worker"
        return ". Use --env NAME=VALUE" if re.match(r"\w+=", self.command[0]) else ""

    def _spec(self, present: Tree, environment: Mapping[str, str]) -> Tree:
        resources = {"CPU": self.cpu, "GPU": self.gpus_per_worker, "memory": self.memory}
        scaling = {
            "workersPerPod": self.workers_per_pod,
            "sparePods": self.spare_pods,
            "useGpu": self._wants_gpu or None,
            "resourcesPerWorker": _given(resources),
            "acceleratorType": self.accelerator,
        }
        run = {
            "name": self.run_name,
            "storagePath": self.storage,
            "keepPaths": [*self.keep] or None,
            "failureConfig": _given(
                {"maxFailures": self.max_failures, "checkNodes": self.check_nodes}
            ),
        }
        size = self.size.changes(present.get("scalingConfig", {}))
        rest = {
            "runtimeRef": None if self.runtime is None else reference_to(self.runtime),
            "image": self.image,
            "launch": self._launch(),
            "scalingConfig": size | _given(scaling),
            "runConfig": _given(run),
            "env": self._variables(present.get("env", []), environment),
            "dependencies": self._dependencies(present.get("dependencies", {})),
            "podTemplate": self._with_volumes(present.get("podTemplate", {})),
        }
        return self._program() | _given(rest)

    def _dependencies(self, present: Tree) -> Tree:
        try:
            setup = self.setup and argv.of_line(self.setup, "/bin/sh")
        except ValueError as error:
            raise OptionError(f"--setup is no shell command: {error}") from None
        named = {requirements.name_of(line) or line for line in self.pip}
        kept = [
            one for one in present.get("pip", ()) if (requirements.name_of(one) or one) not in named
        ]
        changes = _given({"pip": [*kept, *self.pip] if self.pip else None, "setup": setup or None})
        if self.requirements != NO_REQUIREMENTS:
            return changes | _given({"requirements": self.requirements})
        return changes | ({"requirements": None} if "requirements" in present else {})

    def _with_volumes(self, present: Tree) -> Tree | None:
        if not self.volumes:
            return None
        pod = copy.deepcopy(present)
        try:
            volumes = template.items(template.mapping(pod, "spec"), "volumes")
            mounts = template.items(template.trainer(pod), "volumeMounts")
        except template.InvalidJobError as error:
            raise OptionError(str(error)) from None
        for given in self.volumes:
            if not (found := _VOLUME.fullmatch(given)):
                raise OptionError(
                    "write --volume as CLAIM:/PATH, with :ro at its end for read-only"
                )
            claim, path, read_only = found.groups()
            # A kubelet never starts a pod that has the same claim under two names.
            own = (
                v
                for v in volumes
                if template.peek(v, "persistentVolumeClaim").get("claimName") == claim
            )
            if not (volume := next(own, None)):
                name = f"claim-{len(volumes)}-{claim.replace('.', '-')}"[:63].rstrip("-")
                volumes.append(
                    volume := {"name": name, "persistentVolumeClaim": {"claimName": claim}}
                )
            mounts[:] = [mount for mount in mounts if mount.get("mountPath") != path]
            mount = {"name": volume["name"], "mountPath": path, "readOnly": bool(read_only) or None}
            mounts.append(_given(mount))
        return pod

    def _launch(self) -> str | None:
        if self.launch is None:
            return None
        if launch := _LAUNCHES.get(self.launch.lower().replace("-", "")):
            return launch
        raise OptionError(f"--launch is per-worker or per-pod, not {self.launch!r}")

    @property
    def _wants_gpu(self) -> bool:
        return bool(self.gpu or self.gpus_per_worker or self.accelerator)

    def _program(self) -> Tree:
        program: Tree = {}
        if self.command:
            command = [*_interpreter(self.command[0]), *self.command]
            program = {"command": command, "trainLoopPerWorker": None}
        elif self.function:
            program = {"trainLoopPerWorker": self.function, "command": None}
        if self.config is not None:
            try:
                program["trainLoopConfig"] = json.loads(self.config)
            except ValueError as error:
                example = """'{"lr": 0.1}'"""
                raise OptionError(
                    f"--config is not JSON ({error}): write it as {example}"
                ) from None
            if not isinstance(program["trainLoopConfig"], dict):
                raise OptionError('--config is a JSON object, such as {"lr": 0.1}')
        return program

    def _variables(self, present: list[Tree], environment: Mapping[str, str]) -> list[Tree] | None:
        added: dict[str, Tree] = {}
        for given in self.env:
            if "=" not in given and given not in environment:
                raise OptionError(f"--env {given} has no value, and the variable is not set here")
            name, value = _pair(given, "--env") if "=" in given else (given, environment[given])
            added[name] = literal(name, value)
        for given in self.secrets:
            if not (found := _SECRET.fullmatch(given)):
                raise OptionError("write --secret as VARIABLE=SECRET:KEY")
            source = {"secretKeyRef": {"name": found[2], "key": found[3]}}
            added[found[1]] = {"name": found[1], "valueFrom": source}
        # A name may be listed twice, and then the last one counts.
        listed = {variable["name"] for variable in present}
        kept = [added.get(variable["name"], variable) for variable in present]
        return [*kept, *(added[name] for name in added if name not in listed)] or None

    def _stem(self) -> str:
        """The script's name, or the module's, made fit for a job."""
        words = [*self.command] or [(self.function or "").partition(":")[0] + ".py"]
        scripts = [pathlib.PurePath(word).stem for word in words if word.endswith((".py", ".sh"))]
        modules = words[words.index("-m") + 1 :] if "-m" in words else []
        chosen = [*scripts[:1], *modules[:1], pathlib.PurePath(words[0]).name][0]
        return re.sub(r"[^a-z0-9]+", "-", chosen.lower())[:_LONGEST_STEM].strip("-") or "job"


def reference_to(runtime: str) -> Tree:
    """What to merge into runtimeRef for NAME, or for KIND/NAME as kubectl prints it."""
    word, slash, name = runtime.rpartition("/")
    kinds = {kind.lower(): kind for kind in runtime_ref.PLURALS}
    kind = kinds.get(word.lower().removesuffix(f".{names.GROUP}").removesuffix("s"))
    if (slash and not kind) or not re.fullmatch(runtime_ref.NAME_PATTERN, name):
        raise OptionError(
            f"{runtime!r} is no runtime: write NAME, TrainRuntime/NAME or ClusterTrainRuntime/NAME"
        )
    return {"name": name, "kind": kind}


def merged(base: Tree, changes: Tree) -> Tree:
    """As a JSON merge patch, except that the user's own config keeps its nulls."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and key == "trainLoopConfig":
            result[key] = result.get(key, {}) | value
        elif isinstance(value, dict):
            result[key] = merged(result.get(key) or {}, value)
        else:
            result[key] = value
    return result


def _interpreter(word: str) -> list[str]:
    """A packed script with no `#!` line is not executable."""
    if word.endswith(".py"):
        return ["python"]
    return ["bash"] if word.endswith(".sh") and not word.startswith("/") else []


def _given(fields: Tree) -> Tree:
    return {key: value for key, value in fields.items() if value not in (None, {})}


def _pair(given: str, option: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not (name and equals):
        raise OptionError(f"write {option} as NAME=VALUE")
    return name, value
