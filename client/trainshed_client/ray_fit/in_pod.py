"""Loads the trainer that `trainshed_client.fit` sent, and fits it. Every worker runs this.

It is sent with the trainer, so it must parse on any Python that an image may have: 3.10 or newer.
"""

import base64
import json
import linecache
import os
import pathlib
import pickle
import platform
import sys
import zlib
from typing import Any

from trainshed import errors
from trainshed.checkpoints.metrics import json_safe

MAIN_FILE = "trainshed_fit.py"
BUNDLE_FILE = "trainshed_fit.json"
MAX_VALUE_CHARACTERS = 1 << 20  # a node keeps only the last megabytes of a log

_CHUNK_CHARACTERS = 3500  # a pipe keeps a write of this size in one piece


def main() -> None:
    bundle = json.loads(pathlib.Path(__file__).with_name(BUNDLE_FILE).read_text())
    _require_python(bundle["python"])
    trainer = _load(bundle)
    _announce(bundle["marker"], _summary(trainer.fit()))  # only rank 0 comes back


def _require_python(callers: str) -> None:
    own = platform.python_version()
    if own.split(".")[:2] != callers.split(".")[:2]:
        raise errors.PermanentError(
            "PythonMismatch",
            f"has Python {own} in its image, but fit() was called from Python {callers}, and"
            " functions cannot be carried between the two: use the same minor version for both",
        )


def _load(bundle: dict[str, Any]) -> Any:
    try:
        import ray.train
        from ray.train import constants
    except ImportError as error:
        raise errors.PermanentError(
            "RayUnavailable",
            f"cannot import ray.train ({error}): use an image with ray[train]=={bundle['ray']}",
        ) from None
    try:
        trainer = pickle.loads(zlib.decompress(base64.b64decode(bundle["trainer"])))
    except Exception as error:
        advice = "the image needs the libraries that the trainer uses"
        if ray.__version__ != bundle["ray"]:
            advice = f"it was made with Ray {bundle['ray']}, and the image has {ray.__version__}"
        summary = f"cannot load the trainer ({advice}): {type(error).__name__}: {error}"
        raise errors.PermanentError("TrainerUnloadable", summary) from error
    if ray.__version__ != bundle["ray"] and os.environ["RANK"] == "0":
        note = f"the trainer was made with Ray {bundle['ray']}, and runs on {ray.__version__}"
        print(f"trainshed: {note}", file=sys.stderr)

    for file, lines in bundle["source"].items():  # for tracebacks
        numbers = range(1, max(map(int, lines)) + 1)
        linecache.cache[file] = (0, None, [lines.get(str(n), "\n") for n in numbers], file)
    # The spec has these now, so the log need not say that it wins.
    workers, use_gpu = int(os.environ["WORLD_SIZE"]), trainer.scaling_config.use_gpu
    trainer.scaling_config = ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu)
    if not trainer.run_config.storage_filesystem:
        trainer.run_config.storage_path = constants.DEFAULT_STORAGE_PATH
    return trainer


def _summary(result: Any) -> dict[str, Any]:
    def entry(checkpoint: Any, metrics: Any) -> dict[str, Any]:
        directory = os.path.relpath(checkpoint.path, result.path)
        return {"directory": directory, "metrics": json_safe(metrics)}

    returned = json_safe(result.return_value)
    if (size := len(json.dumps(returned))) > MAX_VALUE_CHARACTERS:
        returned = f"(too large to bring back: {size} characters of JSON)"
    return {
        "latest": result.checkpoint and entry(result.checkpoint, result.metrics),
        "best": [entry(*kept) for kept in result.best_checkpoints],
        "returned": returned,
    }


def _announce(marker: str, summary: dict[str, Any]) -> None:
    """The log is the one way out of a pod that needs no storage and has room."""
    text = json.dumps(summary)
    starts = range(0, len(text), _CHUNK_CHARACTERS)
    for number, start in enumerate(starts):
        chunk = text[start : start + _CHUNK_CHARACTERS]
        os.write(1, f"{marker} {number}/{len(starts)} {chunk}|\n".encode())


if __name__ == "__main__":
    main()
