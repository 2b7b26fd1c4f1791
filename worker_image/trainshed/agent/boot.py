"""The zipapp's `__main__`. It parses on any Python 3, so that an old one gets a clear message."""

import os
import signal
import sys

# The kernel drops a signal that PID 1 does not handle, and the imports below take a moment.
signal.signal(signal.SIGTERM, lambda number, _frame: os._exit(128 + number))

_EXIT_UNSUPPORTED = 78  # as in protocol/job.py, which an old Python cannot import
_OLDEST_PYTHON = (3, 10)


def _run() -> int:
    termination_log = os.environ.get("TRAINSHED_TERMINATION_LOG", "/dev/termination-log")
    if sys.version_info < _OLDEST_PYTHON:
        code = _EXIT_UNSUPPORTED
        message = (
            "trainshed needs Python 3.10 or newer, but the image's python3 ("
            + sys.executable
            + ") is "
            + sys.version.split()[0]
        )
    else:
        try:
            code, message = _run_unpacked()
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            code, message = 1, "the trainshed agent crashed: " + repr(error)
    if message:
        _leave_message(termination_log, message)
    return code


def _run_unpacked() -> "tuple[int, str]":
    from trainshed.agent import paths

    try:
        library = paths.unpack_library()
    except OSError as error:
        return 1, "the trainshed agent cannot start: " + str(error)
    for name in ("trainshed", "trainshed.agent", "trainshed.protocol"):  # loaded from the archive
        sys.modules[name].__path__ = [str(library.joinpath(*name.split(".")))]
    from trainshed.agent.main import main

    return main()


def _leave_message(termination_log: str, message: str) -> None:
    line = (message + "\n").encode(errors="replace")
    try:
        with open(termination_log, "r+b") as log:  # the kubelet makes the file
            log.write(line)
    except OSError:
        pass  # not in a pod: standard error has to do
    os.write(2, line)


if __name__ == "__main__":
    sys.exit(_run())
