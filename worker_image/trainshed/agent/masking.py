"""Takes the pod's secrets out of what the agent tells the operator and the kubelet.

Text has been quoted, wrapped and cut short by the time it gets here. So besides whole values, any
run of `FRAGMENT_CHARACTERS` from one is masked.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping

from trainshed.agent.pod import Pod
from trainshed.protocol import job as layout
from trainshed.protocol import redaction
from trainshed.protocol.messages import AgentState, CheckpointSummary, Failure, Progress, WorkDir

MASK = "***"
SHORTEST_SECRET = 6  # Secrets also hold "true" and "5432", which would garble all that is said
FRAGMENT_CHARACTERS = 12
MAX_FILE_BYTES = 16 << 10
MAX_FILES = 64

# For what a wrapper or an admission webhook has put into the environment.
_TELLING_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET|PRIVATE)_?KEY)$", re.I)


class Mask:
    def __init__(self, secrets: Iterable[str], public_path: str = "") -> None:
        """`public_path` is in the spec for all to read, so paths keep what they share with it."""
        self._public_parts = redaction.without_credentials(public_path).split("/")
        self._pieces: dict[int, set[str]] = {}  # by length
        for secret in map(str.strip, secrets):
            if len(secret) >= SHORTEST_SECRET:
                size = min(len(secret), FRAGMENT_CHARACTERS)
                self._pieces.setdefault(size, set()).update(_windows(secret, size))
        # Most of a state is as it was in the last.
        self.text = functools.lru_cache(256)(self._text)

    @classmethod
    def of_pod(cls, pod: Pod, environment: Mapping[str, str]) -> "Mask":
        told = json.loads(environment.get(layout.SECRETS_VARIABLE, "{}"))
        names = set(told.get("variables", ()))
        for index, prefix in enumerate(told.get("prefixes", ())):  # of envFrom's Secrets
            names.update(prefix + key.name for key in pod.env_secrets.glob(f"{index}/*"))
        values = [
            value
            for name, value in environment.items()
            if name in names or _TELLING_NAME.search(name)
        ]
        values += itertools.islice(_read_files(told.get("mounts", ())), MAX_FILES)
        storage = redaction.without_credentials(pod.job.storage_path or "").rstrip("/")
        run_path = f"{storage}/{pod.job.run_name or pod.job.default_run_name}"
        return cls([pod.key.decode(errors="replace"), *values], run_path)

    def state(self, state: AgentState) -> AgentState:
        return dataclasses.replace(
            state,
            failure=state.failure and self._failure(state.failure),
            progress=state.progress and self._progress(state.progress),
            work_dir=self._work_dir(state.work_dir),
        )

    def _work_dir(self, told: WorkDir) -> WorkDir:
        files = told.unsaved
        return dataclasses.replace(
            told,
            problem=told.problem and self.text(told.problem),
            unsaved=files and dataclasses.replace(files, paths=list(map(self._path, files.paths))),
            path=told.path and self._path(told.path),
            run_path=told.run_path and self._path(told.run_path),
            found=told.found and self._path(told.found),
        )

    def _failure(self, failure: Failure) -> Failure:
        summary, detail = self.text(failure.summary), self.text(failure.detail)
        return dataclasses.replace(failure, summary=summary, detail=detail)

    def _progress(self, progress: Progress) -> Progress:
        returned = progress.return_value
        return dataclasses.replace(
            progress,
            metrics=self._metrics(progress.metrics),
            run_path=progress.run_path and self._path(progress.run_path),
            resumed_from=progress.resumed_from and self._path(progress.resumed_from),
            checkpoint=self._checkpoint(progress.checkpoint),
            best_checkpoint=self._checkpoint(progress.best_checkpoint),
            return_value=returned
            and json.dumps(redaction.in_json(json.loads(returned), self.text)),
            warning=progress.warning and self.text(progress.warning),
        )

    def _checkpoint(self, found: CheckpointSummary | None) -> CheckpointSummary | None:
        return found and CheckpointSummary(
            path=self._path(found.path), metrics=self._metrics(found.metrics)
        )

    def _metrics(self, metrics: dict[str, str]) -> dict[str, str]:
        return {self.text(name): self.text(value) for name, value in metrics.items()}

    def _path(self, path: str) -> str:
        parts = path.split("/")
        pairs = zip(parts, self._public_parts, strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        rest = [self.text("/".join(parts[shared:]))] if parts[shared:] else []
        return redaction.without_credentials("/".join(parts[:shared] + rest))

    def _text(self, text: str) -> str:
        found = sorted(
            (start, start + size)
            for size, pieces in self._pieces.items()
            for start, window in enumerate(_windows(text, size))
            if window in pieces
        )
        kept, masked_to = [], -1
        for start, end in found:
            if start > masked_to:
                kept += [text[max(masked_to, 0) : start], MASK]
            masked_to = max(masked_to, end)
        return redaction.without_credentials("".join(kept) + text[max(masked_to, 0) :])


def _windows(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(len(text) - size + 1))


def _read_files(mounts: Iterable[str]) -> Iterator[str]:
    for mount in map(pathlib.Path, mounts):
        # The kubelet keeps the real files under `..data`, and links to them.
        for path in sorted((mount / "..data").rglob("*")) or [mount]:
            with contextlib.suppress(OSError, ValueError):  # a directory, unreadable, or not text
                if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                    yield path.read_text("utf-8")
