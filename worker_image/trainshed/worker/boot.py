"""A worker's first lines: `python [FLAGS] boot.py [THE USER'S PYTHON COMMAND]`.

As `boot.py --standby SOCKET` it is a standby, which goes on once it is given a command.

The user's command may name any interpreter, so this file parses on all of them.
"""

import os
import sys

_OLDEST_PYTHON = (3, 10)

if __name__ == "__main__":
    command = sys.argv[1:]
    if sys.version_info < _OLDEST_PYTHON:
        os.execv(sys.executable, [sys.executable] + sys.argv[2:])  # noqa: RUF005

    here = os.path.dirname(os.path.realpath(__file__))
    library = os.path.dirname(os.path.dirname(here))
    path = [entry for entry in sys.path if entry != here]
    # The user's `json.py` or `signal.py` must not stand in for the ones that we import.
    sys.path[:] = [library] + [entry for entry in path if os.path.realpath(entry) != os.getcwd()]
    from trainshed.worker import runner

    is_standby = command[:1] == ["--standby"]
    if is_standby:
        from trainshed.standby import process

    if library not in path:
        path.append(library)
    sys.path[:] = path
    if is_standby:
        command = process.serve(int(command[1]), __file__)
    runner.main(command)
