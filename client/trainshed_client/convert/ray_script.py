"""What a RayJob's script plainly says, where the input holds it."""

import dataclasses
import posixpath
import re

from trainshed_client.convert.source import Source
from trainshed_client.documents.reading import Document

_WORKERS = re.compile(r"ScalingConfig\((?:[^()]*?,)??\s*num_workers\s*=\s*([^,)\s]+)\s*[,)]")
_CLUSTER_USE = re.compile(
    r"\bray\.(data|remote)\b|\.remote\(|\bfrom ray import .*\b(data|remote)\b"
)
_TRAINING = re.compile(r"\bray\.train\b|\bfrom ray import .*\btrain\b")


@dataclasses.dataclass(frozen=True)
class Script:
    text: str

    @property
    def workers(self) -> int | None:
        """If every ScalingConfig names the same number."""
        values = set(_WORKERS.findall(self.text))
        if len(values) != 1 or len(_WORKERS.findall(self.text)) != self.text.count(
            "ScalingConfig("
        ):
            return None
        return int(value) if re.fullmatch("[0-9]{1,6}", value := values.pop()) else None

    @property
    def needs_cluster(self) -> bool:
        return _CLUSTER_USE.search(self.text) is not None

    @property
    def trains(self) -> bool:
        return _TRAINING.search(self.text) is not None


def find(command: list[str], documents: list[Document]) -> Script | None:
    """In the command itself, or in the one ConfigMap that has a file of its name."""
    line = " ".join(command)
    if re.search(r"\b(import|from) ray\b", line):
        return Script(line)
    names = {posixpath.basename(path) for path in re.findall(r"[\w./-]+\.py\b", line)}
    texts = [
        text
        for document in documents
        if document.value["kind"] == "ConfigMap"
        for name in names
        if (text := Source(document).peek(("data", name), str))
    ]
    return Script(texts[0]) if len(texts) == 1 else None
