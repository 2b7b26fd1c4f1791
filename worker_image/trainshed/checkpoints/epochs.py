"""Who holds a run: the one whose claim sorts highest.

An epoch is a counter and a token, so two claims made at once still have an order. No
conditional write is needed, only this rule: a committer writes a record *and then* lists the
claims, while a successor writes its claim *and then* lists the records. Whichever way they
interleave, at least one sees the other.
"""

import contextlib
import dataclasses
import hashlib
import re
import secrets
from collections.abc import Iterator

from trainshed.checkpoints import errors, layout, local
from trainshed.checkpoints.filesystem import Filesystem

PATTERN = r"\d{10}-[0-9a-f]{12}"
_JOB_DIGITS = 7  # of the token; the rest number the attempt


@dataclasses.dataclass(frozen=True)
class Fence:
    """Access to a run directory on behalf of one epoch."""

    files: Filesystem
    root: str
    epoch: str

    @classmethod
    def of(cls, files: Filesystem, root: str, epoch: str) -> "Fence":
        return cls(files.staged_in(f"{root}/{layout.SCRATCH}/{epoch}"), root, epoch)

    def path(self, relative: str) -> str:
        return f"{self.root}/{relative}"

    def check(self) -> None:
        """Raises unless this epoch's claim is there and is the highest."""
        highest = max(_epochs(self.files, self.path(layout.CLAIMS)), default="")
        if highest > self.epoch:
            raise errors.SupersededError(
                f"Another attempt or job has taken over the run at {self.files.url(self.root)} "
                f"(epoch {number(highest)}; this is epoch {number(self.epoch)}). "
                "Jobs that run at the same time need different run names."
            )
        if highest != self.epoch:
            raise unshared(self.files, self.root)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Files vanish under a superseded committer; says that, rather than 'not found'."""
        try:
            yield
        except (FileNotFoundError, errors.DamagedRunError):
            self.check()
            raise


@dataclasses.dataclass(frozen=True)
class Claimant:
    """An attempt of a job. It never takes the run from a later attempt, however slow it is."""

    job: str
    attempt: int

    @property
    def token(self) -> str:
        """Of two attempts that claim at once, the later sorts higher."""
        job = hashlib.sha256(self.job.encode()).hexdigest()[:_JOB_DIGITS]
        return f"{job}{min(self.attempt, 0xFFFFF):05x}"

    def is_behind(self, epoch: str) -> bool:
        theirs = epoch.partition("-")[2]
        return theirs[:_JOB_DIGITS] == self.token[:_JOB_DIGITS] and theirs > self.token


def claim(files: Filesystem, root: str, claimant: Claimant | None = None) -> Fence:
    highest = max(_epochs(files, f"{root}/{layout.CLAIMS}"), default="0")
    if claimant and claimant.is_behind(highest):
        raise errors.SupersededError(
            f"A later attempt of this job already holds the run at {files.url(root)}",
            later_attempt=int(highest.partition("-")[2][_JOB_DIGITS:], 16),
        )
    token = claimant.token if claimant else secrets.token_hex(6)
    fence = Fence.of(files, root, f"{number(highest) + 1:010d}-{token}")
    if files.fences:
        # Before the claim, so that whoever outbids a claim also finds its scratch directory.
        try:
            files.make_directory(fence.path(f"{layout.SCRATCH}/{fence.epoch}"))
        except FileNotFoundError as error:  # a dangling link, or a place such as /proc
            raise errors.StorageUnwritableError(
                f"Cannot create {files.url(root)}: {error.strerror}"
            ) from error
    with fence.blamed():
        fence.files.write(fence.path(f"{layout.CLAIMS}/{fence.epoch}"), b"")
        fence.check()
        for directory in (layout.SCRATCH, layout.CLAIMS):
            for epoch in _epochs(files, fence.path(directory)):
                if epoch < fence.epoch:
                    fence.files.remove(fence.path(f"{directory}/{epoch}"))
    return fence


def unshared(files: Filesystem, root: str) -> errors.StorageUnsharedError:
    if local.is_mounted_bucket(files):
        return errors.StorageUnsharedError(
            f"Storage is not shared: this pod does not at once see what rank 0 wrote to {root}. "
            "Every pod must mount the same bucket, with no cached listings and no delayed uploads "
            "(for rclone, --dir-cache-time=0 --vfs-cache-mode=off). Or set runConfig.storagePath "
            "to the bucket's URI."
        )
    return errors.StorageUnsharedError(
        f"Storage is not shared: this pod does not see what rank 0 wrote to {files.url(root)}, "
        "or the directory was removed. Use a ReadWriteMany volume (NFS without nocto) or an "
        "object store."
    )


def _epochs(files: Filesystem, directory: str) -> list[str]:
    return sorted(name for name in files.list(directory) if re.fullmatch(PATTERN, name))


def number(epoch: str) -> int:
    return int(epoch.partition("-")[0])
