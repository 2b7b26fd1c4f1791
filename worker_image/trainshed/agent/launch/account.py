"""A name and a home for a user that the image does not know, as under OpenShift's arbitrary IDs."""

import getpass
import os
import pathlib

from trainshed.protocol.job import USER_NAME


def provide(scratch: pathlib.Path) -> None:
    """In the agent's own variables, so that all that it starts has them."""
    try:
        getpass.getuser()  # torch and Ray call it, and it reads USER before /etc/passwd
    except (KeyError, OSError):
        os.environ["USER"] = USER_NAME
    given = pathlib.Path(os.path.expanduser("~"))  # a container runtime gives "/" if it knows none
    if given.is_absolute() and _can_be_written(given):
        return
    home = scratch / "home"
    home.mkdir(exist_ok=True)
    if given.is_absolute() and given != given.parent and os.access(given, os.R_OK | os.X_OK):
        # The image's packages, models and settings, and mounted credentials, are still found.
        for name in {*os.listdir(given)} - {*os.listdir(home)}:
            (home / name).symlink_to(given / name)
    os.environ["HOME"] = str(home)


def _can_be_written(directory: pathlib.Path) -> bool:
    """Or be made."""
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return os.access(nearest, os.W_OK | os.X_OK)
