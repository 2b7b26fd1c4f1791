"""Where the pod's directories are. It imports little, since it runs from the archive."""

import io
import os
import pathlib
import zipfile

from trainshed.protocol import job as layout

# Moves /trainshed, so that an agent can run outside a pod.
ROOT_VARIABLE = "TRAINSHED_ROOT"
LIBRARY = "lib"  # in the scratch directory

_ROOT = "/trainshed"


def resolve(directory: str) -> pathlib.Path:
    root = pathlib.Path(os.environ.get(ROOT_VARIABLE, _ROOT))
    return (root / os.path.relpath(directory, _ROOT)).resolve()


def unpack_library() -> pathlib.Path:
    """Python compiles a module in an archive twice, and keeps no bytecode for the workers."""
    library = resolve(layout.SCRATCH_DIR) / LIBRARY
    with zipfile.ZipFile(resolve(layout.JOB_DIR) / layout.AGENT_FILE) as archive:
        archive.extractall(library, [n for n in archive.namelist() if n.startswith("trainshed/")])
        zipfile.ZipFile(io.BytesIO(archive.read(layout.WORKER_FILE))).extractall(library)
    return library
