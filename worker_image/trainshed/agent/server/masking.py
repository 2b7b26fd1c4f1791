"""Takes the pod's secrets out of what the agent tells the operator and the kubelet.

Text has been quoted, wrapped and cut short by the time it gets here. So besides whole values, any
run of `FRAGMENT_CHARACTERS` from one is masked.

Secrets also hold settings, such as `training` or `100000`, which numbers, names and paths contain
by chance. Programs read those fields, so they are masked only where chance cannot explain a match.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from trainshed.agent.pod import Pod
from trainshed.protocol import job as layout
from trainshed.protocol import redaction
from trainshed.protocol.messages import AgentState, CheckpointSummary, Failure, Progress, WorkDir
from trainshed.protocol.stalls import RankReport
from trainshed.protocol.steps import Saved, Steps

MASK = "***"
SHORTEST_SECRET = 6  # Secrets also hold "true" and "5432", which would garble all that is said
FRAGMENT_CHARACTERS = 12
MAX_FILE_BYTES = 16 << 10
MAX_FILES = 64

# For what a wrapper or an admission webhook has put into the environment.
_TELLING_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET|PRIVATE)_?KEY)$", re.I)
# One, or an item of a list as Python abridges it.
_NUMBER = re.compile(r"[\[(]*(-?(\d{1,20}(\.\d{1,20})?(e[-+]\d+)?|inf|nan)|\.\.\.)[,\])]*")
# What people write: not `hunter2`, nor a run of letters or digits that is too long for a word.
_WORD = re.compile(r"[A-Z]?[a-z]{1,14}|\d{0,11}")
_LONGEST_CHANCE_MATCH = 2 * FRAGMENT_CHARACTERS


class Mask:
    def __init__(self, secrets: Iterable[str], public_path: str = "", spec: str = "") -> None:
        """`public_path` and the text `spec` are in the TrainJob, for all to read."""
        self._spec = spec
        self._secrets = {each for each in map(str.strip, secrets) if len(each) >= SHORTEST_SECRET}
        self._public_parts = redaction.without_credentials(public_path).split("/")
        self._long_numbers = list(filter(_is_long_number, self._secrets))
        self._pieces: dict[int, set[str]] = {}  # by length
        for secret in self._secrets:
            size = min(len(secret), FRAGMENT_CHARACTERS)
            self._pieces.setdefault(size, set()).update(_windows(secret, size))
        # Most of a state is as it was in the last.
        self._masked = functools.lru_cache(512)(self._mask)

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
        job = pod.job
        spec = json.dumps([job.files, job.command, job.train_loop_config, run_path])
        spec += job.checkpoint_score_attribute or ""
        return cls([pod.key.decode(errors="replace"), *values], run_path, spec)

    def text(self, text: str) -> str:
        """For prose, such as an error, where every match goes."""
        return self._masked(text, None)

    def state(self, state: AgentState) -> AgentState:
        cold, preparing = state.standby.problem, state.preparation.doing
        checks = state.preparation.checks
        return dataclasses.replace(
            state,
            failure=state.failure and self._failure(state.failure),
            ranks=list(map(self._rank, state.ranks)),
            storage_problem=state.storage_problem and self.text(state.storage_problem),
            progress=state.progress and self._progress(state.progress),
            work_dir=self._work_dir(state.work_dir),
            standby=dataclasses.replace(state.standby, problem=cold and self.text(cold)),
            preparation=dataclasses.replace(
                state.preparation,
                doing=preparing and self.text(preparing),
                checks=checks and checks.with_errors(self.text),
            ),
            steps=state.steps and self._steps(state.steps),
        )

    def _rank(self, told: RankReport) -> RankReport:
        return dataclasses.replace(told, place=self.text(told.place), stack=self.text(told.stack))

    def _steps(self, told: Steps) -> Steps:
        def saved(one: Saved | None) -> Saved | None:
            return one and Saved(
                path=self._path(one.path), step=one.step, metrics=self._metrics(one.metrics)
            )

        return dataclasses.replace(
            told,
            metrics=self._metrics(told.metrics),
            checkpoint=saved(told.checkpoint),
            best_checkpoint=saved(told.best_checkpoint),
            resumed_from=told.resumed_from and self._path(told.resumed_from),
            kept_dir=told.kept_dir and self._path(told.kept_dir),
            warnings=list(map(self.text, told.warnings)),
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
            warning=told.warning and self.text(told.warning),
            read=told.read and self._path(told.read),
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
            and json.dumps(redaction.in_json(json.loads(returned), self._value, self._name)),
            warning=progress.warning and self.text(progress.warning),
        )

    def _checkpoint(self, found: CheckpointSummary | None) -> CheckpointSummary | None:
        return found and CheckpointSummary(
            path=self._path(found.path), metrics=self._metrics(found.metrics)
        )

    def _metrics(self, metrics: dict[str, str]) -> dict[str, str]:
        return {self._name(name): self._metric(value) for name, value in metrics.items()}

    def _metric(self, value: str) -> str:
        is_numeric = all(map(_NUMBER.fullmatch, value.split(", ")))
        if is_numeric and not any(each in value for each in self._long_numbers):
            return value
        return self._value(value)

    def _value(self, text: str) -> str:
        """A weak password is a word too, and a logged configuration has it as a value."""
        return self._masked(text, self._is_public)

    def _name(self, text: str) -> str:
        return self._masked(text, self._may_be_chance)

    def _is_public(self, match: str, _: str) -> bool:
        """A token that is also in the spec stays masked, since a status travels further."""
        return _is_words(re.sub(r"(?<=[a-z])\d{1,3}(?![^\W_])", "", match)) and match in self._spec

    def _may_be_chance(self, match: str, rest: str) -> bool:
        if self._is_public(match, rest) or re.fullmatch(r"/?checkpoint[-_][\d_.-]*", match):
            return True
        whole = any(len(each) >= FRAGMENT_CHARACTERS and each in match for each in self._secrets)
        is_cut = rest == "..." and len(match) >= FRAGMENT_CHARACTERS
        return _is_words(match) and len(match) < _LONGEST_CHANCE_MATCH and not (whole or is_cut)

    def _path(self, path: str) -> str:
        parts = path.split("/")
        pairs = zip(parts, self._public_parts, strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        rest = [self._name("/".join(parts[shared:]))] if parts[shared:] else []
        return redaction.without_credentials("/".join(parts[:shared] + rest))

    def _mask(self, text: str, spares: Callable[[str, str], bool] | None) -> str:
        """`spares` is asked of each match, and given the text that follows it."""
        kept, done = [], 0
        for start, end in self._matches(text):
            if not (spares and spares(text[start:end], text[end:])):
                kept += [text[done:start], MASK]
                done = end
        return redaction.without_credentials("".join(kept) + text[done:])

    def _matches(self, text: str) -> list[list[int]]:
        """The start and end of each. Those that touch are one."""
        found = sorted(
            (start, start + size)
            for size, pieces in self._pieces.items()
            for start, window in enumerate(_windows(text, size))
            if window in pieces
        )
        merged: list[list[int]] = []
        for start, end in found:
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        return merged


def _is_words(text: str) -> bool:
    return all(map(_WORD.fullmatch, re.split(r"[-_./ ]", text)))


def _is_long_number(text: str) -> bool:
    return text.isdigit() and len(text.strip("0")) >= FRAGMENT_CHARACTERS


def _windows(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(len(text) - size + 1))


def _read_files(mounts: Iterable[str]) -> Iterator[str]:
    for mount in map(pathlib.Path, mounts):
        # The kubelet keeps the real files under `..data`, and links to them.
        for path in sorted((mount / "..data").rglob("*")) or [mount]:
            with contextlib.suppress(OSError, ValueError):  # a directory, unreadable, or not text
                if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                    yield path.read_text("utf-8")
