"""Which cluster to talk to, and as whom."""

import dataclasses
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import yaml
from kubernetes.config import ConfigException, incluster_config, kube_config

from trainshed_client.errors import ClusterError

SERVICE_ACCOUNT_DIR = pathlib.Path(incluster_config.SERVICE_TOKEN_FILENAME).parent

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Entry = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Target:
    """A context's entries, with the kubeconfig's own field names and every path absolute."""

    cluster: Entry
    user: Entry = dataclasses.field(repr=False)
    namespace: str
    user_name: str = ""
    user_file: str = ""

    @property
    def server(self) -> str:
        address = str(self.cluster["server"]).rstrip("/")
        if "://" in address:
            return address
        is_bare = not self.user and self.cluster.keys() == {"server"}  # as `kubectl proxy` is
        return f"http://{address}" if is_bare else f"https://{address}"


class Kubeconfig:
    """A file that is named outright must exist. Those of $KUBECONFIG need not."""

    def __init__(self, named: str | None, environment: Mapping[str, str] = os.environ) -> None:
        listed = [named] if named else environment.get("KUBECONFIG", "").split(os.pathsep)
        self.paths = [*map(os.path.expanduser, [*filter(None, listed)] or ["~/.kube/config"])]
        self._merger = kube_config.KubeConfigMerger("")
        self._entries: dict[tuple[str, str], tuple[Entry, str]] = {}
        for path in self.paths:
            if named or os.path.exists(path):
                self._add(path)

    @property
    def contexts(self) -> list[str]:
        return sorted(name for section, name in self._entries if section == "context")

    @property
    def current_context(self) -> str | None:
        """The first file's, as in kubectl. The library would take the last one's."""
        named = (file.get("current-context") for file in self._merger.config_files.values())
        return next(map(str, filter(None, named)), None)

    def target(self, name: str) -> Target:
        if name not in self.contexts:
            known = ", ".join(self.contexts) or "none"
            raise ClusterError(f"the kubeconfig has no context {name!r}; it has: {known}")
        context, _ = self._entries["context", name]
        cluster, _ = self._entries.get(("cluster", str(context.get("cluster"))), ({}, ""))
        if not cluster.get("server"):
            raise ClusterError(f"the kubeconfig gives no server for the context {name!r}")
        user_name = str(context.get("user"))
        user, file = self._entries.get(("user", user_name), ({}, ""))
        return Target(cluster, user, str(context.get("namespace") or "default"), user_name, file)

    def _add(self, path: str) -> None:
        """The errors' own texts would quote the file, tokens and all."""
        try:
            self._merger.load_config(path)
            self._entries = {
                (section, str(item["name"])): (
                    _resolved(item.value.get(section), item.path),
                    item.path,
                )
                for section in ("cluster", "context", "user")
                for item in self._merger.config.value[f"{section}s"]
            }
        except OSError as error:
            raise ClusterError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise ClusterError(f"the kubeconfig {path} is not valid YAML{where}") from None
        except (ConfigException, AttributeError, KeyError, TypeError, ValueError) as error:
            if not str(error).endswith("file is empty"):
                raise ClusterError(f"{path} is not a kubeconfig") from None


def find(
    kubeconfig: str | None, context: str | None, environment: Mapping[str, str] = os.environ
) -> Target:
    merged = Kubeconfig(kubeconfig, environment)
    if name := context or merged.current_context:
        return merged.target(name)
    if known := ", ".join(merged.contexts):
        raise ClusterError(f"the kubeconfig has no current context: give --context, one of {known}")
    if not kubeconfig and (own := _in_cluster(environment)):
        return own
    raise ClusterError(
        f"no cluster is configured in {', '.join(merged.paths)}: set KUBECONFIG, or train on this"
        " machine with `trainshed run`"
    )


def _resolved(entry: Entry | None, file: str) -> Entry:
    """Paths start from the entry's own file, where the library would take the cluster's."""
    directory = pathlib.Path(file).absolute().parent
    entry = {key: value for key, value in (entry or {}).items() if value not in (None, "")}
    entry |= {key: str(directory / entry[key]) for key in _PATH_FIELDS if key in entry}
    plugin = entry.get("exec") or {}
    if os.sep in plugin.get("command", ""):  # a bare name is looked up on the PATH
        entry["exec"] = plugin | {"command": str(directory / plugin["command"])}
    return entry


def _in_cluster(environment: Mapping[str, str]) -> Target | None:
    host, token = environment.get("KUBERNETES_SERVICE_HOST"), SERVICE_ACCOUNT_DIR / "token"
    if not (host and token.exists()):
        return None
    host = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{host}:{environment.get('KUBERNETES_SERVICE_PORT', '443')}",
        "certificate-authority": str(SERVICE_ACCOUNT_DIR / "ca.crt"),
    }
    namespace = SERVICE_ACCOUNT_DIR / "namespace"
    name = namespace.read_text().strip() if namespace.exists() else "default"
    return Target(cluster, {"tokenFile": str(token)}, name)
