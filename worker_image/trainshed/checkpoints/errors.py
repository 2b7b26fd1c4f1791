"""What can go wrong with storage, named so that a user knows what to mend."""

import re

from trainshed.protocol import redaction


def redact_url(url: str) -> str:
    """`url` without its credentials, even if they hold spaces."""
    return redaction.without_credentials(re.sub(r"\s", "%20", url))


class StorageError(Exception):
    """Storage failed. The message is fit for a job's status."""

    def __init__(self, message: str) -> None:
        super().__init__(redaction.without_credentials(message))


class StorageUnwritableError(StorageError):
    """Storage refuses writes: permissions, credentials, a read-only mount, no such bucket."""


class StorageFullError(StorageError):
    """Storage is out of space or quota."""


class StorageUnreachableError(StorageError):
    """Storage does not answer, even after retries."""


class StorageUnsharedError(StorageError):
    """This process does not see the run directory that the committer opened."""


class StorageUnsupportedError(StorageError):
    """Storage lacks an operation that runs are built on."""


class DamagedRunError(StorageError):
    """The run's records cannot be understood."""


class SupersededError(StorageError):
    """Another attempt or job has opened the run since; this one must stop."""

    def __init__(self, message: str, later_attempt: int = 0) -> None:
        super().__init__(message)
        self.later_attempt = later_attempt  # of the same job, if that is who has it


class ScoreError(ValueError):
    """A score is not a number. Raised after the checkpoint has been committed."""


# The reason in a job's status, for each error that another attempt cannot mend.
REASONS: dict[type[Exception], str] = {
    SupersededError: "RunSuperseded",
    StorageUnsharedError: "StorageUnshared",
    StorageUnsupportedError: "StorageUnsupported",
    StorageUnwritableError: "StorageUnwritable",
    StorageFullError: "StorageFull",
    DamagedRunError: "RunDamaged",
    ScoreError: "ScoreInvalid",
}
