"""Installs the job's packages in one pod."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Callable

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.agent.preparation import commands
from trainshed.agent.process import processes
from trainshed.dependencies import installer, requirements
from trainshed.dependencies.overlay import Overlay
from trainshed.workdir import tree
from trainshed.workdir.io_thread import IoThread


class Installation:
    def __init__(
        self, pod: Pod, children: processes.Tree, io: IoThread, on_warning: Callable[[str], None]
    ) -> None:
        self._pod, self._processes, self._io, self._on_warning = pod, children, io, on_warning
        self._overlay = Overlay(pod.environment)
        self._code = pod.scratch / "code"  # a copy, since builds write beside their sources
        self.built: list[str] = []  # what an editable install has added there

    def lay_bare(self) -> None:
        """For a job with only a set-up command."""
        self._overlay.create()
        self._overlay.adopt_scripts()

    async def run(self, pins: list[str] | None) -> list[str]:
        """Returns the pins of what it has installed."""
        install = await self._io.through_outages(lambda: self._plan(pins or []))
        log.say(f"installing the dependencies with {install.tool}")
        if install.warning:
            log.say(install.warning)
            self._on_warning(install.warning)
        with contextlib.ExitStack() as stack:
            if install.tool == "uv":
                await self._io.once(lambda: stack.enter_context(self._overlay.showing_image()))
            await self._call(install, install.argv)
        if moved := await self._io.once(lambda: self._overlay.off_their_commits(pins or ())):
            await self._call(install, install.again + moved)
        return await self._io.once(lambda: self._finish(pins or []))

    def place_built(self) -> None:
        """Into the working directory, which other pods may be using."""
        for path in self.built:
            (target := self._pod.work_dir / path).parent.mkdir(parents=True, exist_ok=True)
            partial = target.with_name(f".trainshed-{secrets.token_hex(16)}")
            os.replace(shutil.copy(self._code / path, partial), target)
        shutil.rmtree(self._code, ignore_errors=True)
        self.built = []

    def _plan(self, pins: list[str]) -> installer.Install:
        shutil.rmtree(self._code, ignore_errors=True)
        self._code.mkdir()
        if installer.needs_code(self._pod.job):
            self._pod.delivery.write_missing(self._code, self._io.check_cancelled)
        self._overlay.create()
        return installer.plan(self._pod.job, self._code, self._overlay, pins, os.environ)

    async def _call(self, install: installer.Install, argv: list[str]) -> None:
        outcome = await commands.run(self._processes, argv, install.variables, self._code)
        if outcome.code:
            summary = f"cannot install the dependencies: {install.tool} says: {outcome.complaint}"
            if install.kept_torch and f"torch=={install.kept_torch}" in outcome.output:
                summary += f". The image's torch {install.kept_torch} stays unless"
                summary += " dependencies.pip names torch"
            raise errors.PermanentError(installer.FAILED, summary, outcome.output)

    def _finish(self, pins: list[str]) -> list[str]:
        overlay, work_dir = self._overlay, self._pod.work_dir
        overlay.adopt_scripts()
        found = overlay.pins()
        in_image = (f"{name}=={version}" for name, version in overlay.in_image().items())
        if missing := sorted(set(pins).difference(found, in_image)):
            summary = f"cannot install what the job's other pods have: {', '.join(missing[:5])}"
            raise errors.PermanentError(installer.FAILED, summary)
        # The program must run in its own files, since it may write beside them.
        self.built = self._added() if overlay.move_editables(self._code, work_dir) else []
        file = pathlib.PurePath(self._pod.job.requirements or "")
        is_project = file.name in (requirements.LOCK_FILE, requirements.PROJECT_FILE)
        if is_project and (self._code / file.parent / "src").is_dir():
            overlay.add_to_path(work_dir / file.parent / "src")
        if not self.built:
            shutil.rmtree(self._code, ignore_errors=True)
        return found

    def _added(self) -> list[str]:
        added = (
            tree.only_files(tree.Scope(str(self._code)).scan()).keys() - self._pod.delivery.entries
        )
        return [p for p in added if not p.startswith(("build/", ".trainshed-")) and ".pyc" not in p]
