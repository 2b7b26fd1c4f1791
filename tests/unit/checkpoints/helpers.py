"""An in-memory object store, a way to step through filesystem operations, and shorthands."""

import collections
import io
import json
import pathlib
import tempfile

from trainshed.checkpoints import Checkpoint, layout


class MemoryStore:
    """Whole objects under flat keys: no rename, no conditional write."""

    fences = False

    def __init__(self):
        self.tree = {}

    def _find(self, path):
        node = self.tree
        for part in path.strip("/").split("/"):
            node = node.get(part) if isinstance(node, dict) else None
        return node

    def staged_in(self, scratch):
        return self

    def url(self, path):
        return f"memory://{path}"

    def kind(self, path):
        return {dict: "directory", bytes: "file"}.get(type(self._find(path)))

    def list(self, path):
        node = self._find(path)
        children = node.items() if isinstance(node, dict) else []
        return {name: "file" if isinstance(c, bytes) else "directory" for name, c in children}

    def walk(self, path):
        found = {}
        for name, kind in self.list(path).items():
            inner = f"{path}/{name}"
            found[name] = len(self.read(inner)) if kind == "file" else None
            found |= {f"{name}/{below}": size for below, size in self.walk(inner).items()}
        return found

    def read(self, path):
        if self.kind(path) != "file":
            raise FileNotFoundError(path)
        return self._find(path)

    def open(self, path):
        return io.BytesIO(self.read(path))

    def write(self, path, data, durable=True):
        *parents, name = path.strip("/").split("/")
        node = self.tree
        for part in parents:
            node = node.setdefault(part, {})
        node[name] = data

    def copy_in(self, source, source_path, path):
        self.write(path, source.read(source_path))

    def remove(self, path):
        parent, _, name = path.rpartition("/")
        node = self._find(parent) if parent else self.tree
        if isinstance(node, dict) and node.pop(name, None) is not None and parent and not node:
            self.remove(parent)


class Stepped:
    """Calls `step(operation, path)` before each operation, and counts reads and bytes written."""

    def __init__(self, inner, step=lambda operation, path: None, counts=None):
        self.inner, self.step = inner, step
        self.fences, self.url = inner.fences, inner.url
        self.counts = collections.Counter() if counts is None else counts

    def staged_in(self, scratch):
        return Stepped(self.inner.staged_in(scratch), self.step, self.counts)

    def remove(self, path):
        # An object store removes a tree one object at a time.
        for name in [] if self.fences else self.inner.list(path):
            self.remove(f"{path}/{name}")
        if self.fences or self.inner.kind(path) == "file":
            self._call("remove", path, path)

    def write(self, path, data, durable=True):
        self.counts["bytes"] += len(data)
        self._call("write", path, path, data)
        self.step("written", path)  # the write landed, yet the caller may never hear of it

    def copy_in(self, source, source_path, path):
        self._call("copy_in", path, getattr(source, "inner", source), source_path, path)

    def list(self, path):
        children = self._call("list", path, path)
        self.counts["listed"] += len(children)
        return children

    def __getattr__(self, operation):
        return lambda path: self._call(operation, path, path)

    def _call(self, operation, path, *arguments):
        self.step(operation, path)
        self.counts[operation] += 1
        return getattr(self.inner, operation)(*arguments)


def upload_files(storage, upload, files):
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            path = pathlib.Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return storage.upload(Checkpoint.from_directory(directory), upload)


def save(run, text="weights", name=None, metrics=None, **options):
    upload = run.begin(name)
    upload_files(run.storage, upload, {"model": text})
    return run.commit(upload, metrics or {}, run.report_count, **options)


def contents(storage, directory):
    found = {}
    for name, kind in storage.files.list(f"{storage.path}/{directory}").items():
        if kind == "file":
            found[name] = storage.files.read(f"{storage.path}/{directory}/{name}").decode()
        else:
            found |= {f"{name}/{k}": v for k, v in contents(storage, f"{directory}/{name}").items()}
    return found


def directories(storage):
    """The names in the run directory, less the run's own records."""
    return set(storage.files.list(storage.path)) - {layout.PRIVATE, layout.MARKER, layout.SNAPSHOT}


def read_snapshot(storage):
    return json.loads(storage.files.read(f"{storage.path}/{layout.SNAPSHOT}"))


def names(entries):
    return [entry.directory for entry in entries]
