"""The trainer bundle: a trainer, and the caller's own code that it needs, as a job's `files`."""

import base64
import collections
import copy
import dataclasses
import dis
import functools
import io
import json
import linecache
import pathlib
import pickle
import pickletools
import platform
import secrets
import types
import zlib
from collections.abc import Collection
from typing import Any

from trainshed_client.credentials import detection
from trainshed_client.errors import ManifestError
from trainshed_client.ray_fit import in_pod, own_modules
from trainshed_operator.api import limits

# Imports that open the program are the ones that the agent keeps warm for a quick restart.
_WARM_IMPORT = "try:\n    import {}\nexcept ImportError:\n    pass\n"
# Base64 of random bytes gzips to a little over three quarters.
LIMIT_BYTES = min(limits.MAX_FILES_BYTES, limits.MAX_COMPRESSED_BYTES * 5 // 4)
_LOADER_FILE = "trainshed_fit_loader.py"
_LIVES_IN_RAY = ("ObjectRef", "ActorHandle")


@dataclasses.dataclass(frozen=True)
class Bundle:
    files: dict[str, str]
    marker: str  # begins the lines of the log that carry the result


@dataclasses.dataclass
class _Needs:
    modules: set[str] = dataclasses.field(default_factory=set)
    # By file and number, the lines of functions that travel by value. Others may hold secrets.
    source: dict[str, dict[int, str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(dict)
    )

    def note(self, value: object) -> None:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.CodeType):
            self._note_code(value)
        else:
            is_named = isinstance(value, type | types.FunctionType)
            self.modules.add(str((value if is_named else type(value)).__module__))

    def _note_code(self, code: types.CodeType) -> None:
        imported = ""
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                self.modules.add(imported := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                self.modules.add(f"{imported}.{instruction.argval}")
        for _, _, number in code.co_lines():
            if number and (line := linecache.getline(code.co_filename, number)):
                self.source[code.co_filename][number] = line


def pack(trainer: Any, leave_out: Collection[str]) -> Bundle:
    import ray

    needs = _Needs()
    trainer = copy.copy(trainer)
    trainer.datasets = {name: _portable(name, d, needs) for name, d in trainer.datasets.items()}
    try:
        pickled = _pickle(trainer, needs)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise ManifestError(
            f"the trainer cannot be sent to the cluster: {error}. Make such things inside the"
            " training function; ray.util.inspect_serializability shows what holds them"
        ) from error
    marker = f"trainshed-result-{secrets.token_hex(4)}"
    contents = {
        "python": platform.python_version(),
        "ray": ray.__version__,
        "marker": marker,
        "source": needs.source,
        "trainer": base64.b64encode(zlib.compress(pickled)).decode(),
    }
    warm = "ray.train.torch" if any(m.startswith("ray.train.torch") for m in needs.modules) else ""
    main = _WARM_IMPORT.format(warm or "ray.train")
    modules = own_modules.sources(needs.modules, leave_out)
    _refuse_credentials(pickled, modules)
    files = modules | {
        in_pod.MAIN_FILE: f"{main}from {_LOADER_FILE.removesuffix('.py')} import main\n\nmain()\n",
        _LOADER_FILE: pathlib.Path(in_pod.__file__).read_text(),
        in_pod.BUNDLE_FILE: json.dumps(contents),
    }
    _check_size(files, trainer)
    return Bundle(files, marker)


def chosen_storage_path(run_config: Any) -> Any:
    """None for Ray's default, a directory of this machine."""
    from ray.train import constants

    path = run_config.storage_path
    return None if path == constants.DEFAULT_STORAGE_PATH else path


def _pickle(value: object, needs: _Needs) -> bytes:
    from ray import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            kind = type(part)
            if kind.__name__ in _LIVES_IN_RAY and kind.__module__.partition(".")[0] == "ray":
                raise pickle.PicklingError(f"it holds an {kind.__name__} of another Ray cluster")
            needs.note(part)
            return super().reducer_override(part)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def _portable(name: str, dataset: Any, needs: _Needs) -> Any:
    """A function that makes the dataset on the job's own Ray cluster."""
    if callable(dataset):
        return dataset
    try:
        if not dataset.has_serializable_lineage():
            raise pickle.PicklingError("its rows are in this process's Ray cluster")
        _pickle(dataset, needs)  # only to learn which modules its functions need
        return functools.partial(type(dataset).deserialize_lineage, dataset.serialize_lineage())
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise ManifestError(
            f"the dataset {name!r} cannot be sent to the cluster ({error}): pass a function that"
            f" makes it, as in datasets={{{name!r}: lambda: ray.data.read_parquet(...)}}"
        ) from error


def _refuse_credentials(pickled: bytes, modules: dict[str, str]) -> None:
    found = ((name, detection.find(text, is_code=True)) for name, text in modules.items())
    texts = "\n".join(part for _, part, _ in pickletools.genops(pickled) if isinstance(part, str))
    for holder, held in (*found, ("the trainer", detection.issued_token(texts))):
        if held:
            raise ManifestError(
                f"{holder} holds {held}, and whoever can read the job could read it: take the value"
                " from os.environ in the training function, and give it in the env_vars of"
                " RunConfig(worker_runtime_env), from where it goes into a Secret"
            )


def _check_size(files: dict[str, str], trainer: Any) -> None:
    sizes = {name: len(text.encode()) for name, text in files.items()}
    if (total := sum(sizes.values())) <= LIMIT_BYTES:
        return
    largest = max(sizes, key=lambda name: sizes[name])
    if largest == in_pod.BUNDLE_FILE:
        parts = ("train_loop_per_worker", "train_loop_config", "datasets", "run_config")
        largest = max(parts, key=lambda part: len(_pickle(getattr(trainer, part), _Needs())))
        advice = (
            f"Most of it is {largest} with what that refers to: load data and models inside the"
            " training function, from the image or from storage"
        )
    else:
        advice = (
            f"Most of it is your own modules, {largest} the largest: put them in the image, and"
            " name them in leave_out"
        )
    raise ManifestError(
        f"the trainer takes {total:,} bytes, and a TrainJob holds {LIMIT_BYTES:,}. {advice}"
    )
