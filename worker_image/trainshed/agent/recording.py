"""Keeps the pod's part of the run's record. Training never fails or waits for want of it."""

import dataclasses
import json
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.checkpoints import Storage
from trainshed.protocol import redaction
from trainshed.protocol.headings import Heading
from trainshed.protocol.job import RECORD_DIR
from trainshed.record import layout
from trainshed.record.stream import Stream

INTERVAL_S = 5.0
LAST_WAIT_S = 8.0  # the operator gives an agent ten seconds to exit


class Recorder:
    def __init__(self, pod: Pod, mask: Callable[[str], str]) -> None:
        self._job, self._mask = pod.job, mask
        self._is_on = bool(pod.job.storage_path and pod.job.record_name)
        self._due, self._is_closing = threading.Event(), False
        self._log = Stream(layout.LOGS, pod.name, self._due.set)
        self._metrics = Stream(layout.METRICS, pod.name, self._due.set)
        self._heading: Heading | None = None
        self._documents: dict[str, bytes] = {}
        self._stored: dict[str, bytes] = {}
        self._thread = threading.Thread(target=self._keep_storing, name="record", daemon=True)
        if self._is_on:
            self._thread.start()

    def note_output(self, lines: bytes, heading: Heading | None) -> None:
        """In the log's thread, before the lines reach the container's log."""
        if not self._is_on:
            return
        # Without `datetime`, which would take half a MiB of every agent's memory.
        seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
        stamp = time.strftime(f"%Y-%m-%dT%H:%M:%S.{micros:06}Z ", time.gmtime(seconds)).encode()
        # Each part says whose its lines are, so that it can be read alone.
        known = self._heading and dataclasses.replace(self._heading, is_reminder=True)
        opening = stamp + log.own_line(str(known)) if known else b""
        self._log.append(stamp + lines[:-1].replace(b"\n", b"\n" + stamp) + b"\n", opening)
        self._heading = heading or self._heading
        self._log.wait_for_room()

    def note_metrics(self, attempt: int, rows: Iterable[dict[str, Any]]) -> None:
        if self._is_on:
            lines = (json.dumps({"attempt": attempt, **row}) + "\n" for row in rows)
            self._metrics.append("".join(lines).encode())

    def note_attempts(self, attempts: Iterable[dict[str, Any]]) -> None:
        for one in attempts:
            self._documents[f"{layout.ATTEMPTS}/{int(one['attempt'])}.json"] = layout.encode(one)

    def note_lead(self) -> None:
        """This pod has rank 0."""
        job = self._job
        if self._is_on and job.manifest and layout.MANIFEST not in self._documents:
            spec = redaction.in_json(job.manifest["spec"], self._mask)
            taken_out = {"files": job.files, "trainLoopConfig": job.train_loop_config}
            spec |= {name: value for name, value in taken_out.items() if value}
            manifest = job.manifest | {"spec": spec}
            self._documents[layout.MANIFEST] = layout.encode({"manifest": manifest})

    def close(self) -> None:
        if self._is_on:
            self._is_closing = True
            self._due.set()
            self._thread.join(LAST_WAIT_S)

    def _keep_storing(self) -> None:
        storage, has_failed, is_last = None, False, False
        while not is_last:
            self._due.wait(INTERVAL_S)
            self._due.clear()
            is_last = self._is_closing
            try:
                storage = storage or Storage.at(self._job.storage_path or "", self._job.run)
                self._store(storage)
                has_failed = False
            except Exception as error:
                self._log.note_failure()
                if not has_failed:
                    log.say(f"cannot store the run's record for now: {error}")
                has_failed = True
                time.sleep(0 if self._is_closing else 1)

    def _store(self, storage: Storage) -> None:
        root = f"{storage.path}/{RECORD_DIR}/{self._job.record_name}"
        for name, data in self._documents.copy().items():
            if self._stored.get(name) != data:
                storage.files.write(f"{root}/{name}", data)
                self._stored[name] = data
        self._metrics.store(storage.files, root)
        self._log.store(storage.files, root)
