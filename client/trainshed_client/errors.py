"""What the client raises. Each message is one line that a user can act on."""


class TrainshedError(Exception):
    """The base of all the client's errors. The CLI prints these, and never their traceback."""


class ManifestError(TrainshedError):
    """A manifest cannot be read, or is not a valid TrainJob."""


class NoStorageError(ManifestError):
    """The job asks for the cluster's default storage, and there is none. It was not started."""

    def __str__(self) -> str:
        (setting,) = self.args  # the option or the field, as the caller knows it
        return (
            "this cluster has no default storage, so what the program writes would be lost, and"
            f" the job was not started. Give {setting} pvc://CLAIM or s3://BUCKET/DIR to keep it,"
            f" or {setting} none to keep nothing. A default is set by a runtime's storagePath,"
            " or by the chart's defaultStorage"
        )


class ClusterError(TrainshedError):
    """The cluster cannot be reached, has no trainshed, or refuses the request."""


class JobNotFoundError(ClusterError):
    """There is no such job, or it was deleted while it was being followed."""


class StorageError(ClusterError):
    """A job's files cannot be reached, read or written."""


class PathNotFoundError(StorageError):
    """There is no such file."""


class JobExistsError(ClusterError):
    """The namespace has a job of that name already."""


class WaitTimeoutError(TrainshedError, TimeoutError):
    """The time ran out. The job goes on."""
