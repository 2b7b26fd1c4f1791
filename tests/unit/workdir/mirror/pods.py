"""Pods that mirror their directory, without an agent: the test is the program."""

import os

from trainshed.protocol.job import Job
from trainshed.protocol.messages import Assignment
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.mirror.sync import Mirror


class Pod:
    def __init__(self, root, storage, image=None, uid="uid", volumes=(), **fields):
        self.root = root
        root.mkdir()
        self.write(image or {})
        self.job = Job(
            name=f"job-{uid}",
            namespace="default",
            uid=uid,
            run_name="run",
            storage_path=str(storage),
            **fields,
        )
        foreign = [str(root / name) for name in volumes]
        scope = tree.Scope.of_program(root, self.job.keep_paths, foreign, {})
        self.mirror = Mirror(self.job, root, scope, lambda: None, print)

    def begin(self, attempt, rank=0):
        leader = {"leader_pod": "", "leader_host": "", "leader_port": 0}
        place = Assignment(world_size=2, pod_count=2, pod_rank=rank, first_rank=rank, **leader)
        config = AttemptConfig(job=self.job, attempt=attempt, assignment=place)
        if rank == 0:
            self.mirror.claim(config)
        self.mirror.restore(config)
        return self

    def save(self):
        self.mirror.save(finished=False)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def contents(self):
        """A file's text, a link's target after an arrow, and None for an empty directory."""
        found = {}
        for path in self.root.rglob("*"):
            name = str(path.relative_to(self.root))
            if path.is_symlink():
                found[name] = f"-> {os.readlink(path)}"
            elif path.is_file():
                found[name] = path.read_text()
            elif not any(path.iterdir()):
                found[name] = None
        return found
