"""Where the pod's directories are. It imports little, since it runs from the archive."""

import os
import pathlib
import zipfile

from trainshed.protocol import job as layout

# Moves /trainshed, so that an agent can run outside a pod.
ROOT_VARIABLE = "TRAINSHED_ROOT"
LIBRARY = "lib"  # these two are in the scratch directory
CONFIG_FILE = "attempt-config.json"

_ROOT = "/trainshed"


def resolve(directory: str) -> pathlib.Path:
    root = pathlib.Path(os.environ.get(ROOT_VARIABLE, _ROOT))
    return (root / os.path.relpath(directory, _ROOT)).resolve()


def unpack_library() -> pathlib.Path:
    """Python compiles a module in an archive twice, and keeps no bytecode for the workers."""
    library = resolve(layout.SCRATCH_DIR) / LIBRARY
    with zipfile.ZipFile(resolve(layout.JOB_DIR) / layout.AGENT_FILE) as archive:
        archive.extractall(library, [n for n in archive.namelist() if n.startswith("trainshed/")])
        parts = archive.read(layout.WORKER_FILE).split(b"\0")
    for name, source in zip(parts[::2], parts[1::2], strict=True):
        (file := library / name.decode()).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(source)
    return library
