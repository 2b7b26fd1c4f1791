"""Kubeflow's pods have fixed names and indexes, and DNS knows them. Ours get a rank per attempt."""

import json
import re

from trainshed_client.convert import job
from trainshed_client.convert.origin import Origin
from trainshed_client.convert.pods import Pod
from trainshed_client.documents.problems import shown
from trainshed_operator.api import names

_SET_HERE = re.compile(r"(NODE_|LOCAL_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|PET_\w+")
_THEIR_FIELD = re.compile(r"kubeflow\.org/|jobset\.sigs\.k8s\.io/|job-completion-index|replica-")
_VARIABLE = r"\$(?:\(\w+\)|\{\w+\}|\w+)"
_USES_PLACE = re.compile(r"\$[{(]?((NODE_)?RANK|WORLD_SIZE|MASTER_ADDR|PET_\w+|JOB_COMPLETION_\w+)")


def take_variables(pod: Pod, origin: Origin) -> tuple[dict[str, str], set[str]]:
    """Removes those of the container's that tell a pod its place.

    Returns the ones that the command must now export, and the names that a worker gets anyway.
    """
    exports, dropped, kept = dict(origin.exports), set(), []
    for index, variable in enumerate(pod.main.get("env", ())):
        name, path = variable.get("name", ""), (*pod.main_path, "env", index)
        reference = variable.get("valueFrom", {}).get("fieldRef", {})
        field, value = reference.get("fieldPath", ""), variable.get("value", "")
        path = (*pod.path, "env") if pod.is_merged else path
        if _SET_HERE.fullmatch(name) or name in origin.exports:
            dropped.add(name)
            was = f" ({shown(value)})" if value else ""
            pod.source.note(path, f"{name}{was} is left out: each attempt sets the ranks and sizes")
        elif re.search(r"/(job|jobset)-name'", field):
            reference["fieldPath"] = f"metadata.labels['{names.JOB_NAME_LABEL}']"
            kept.append(variable)
        elif _THEIR_FIELD.search(field):
            if not (origin.index_is_rank and re.search("(completion|replica)-index", field)):
                message = f"{shown(name)} is read from {shown(field)}, which no pod has here"
                pod.source.refuse(path, f"{message}: use NODE_RANK, which is 0 in the first pod")
            exports[name] = "$(NODE_RANK)"
        else:
            ours = with_exports(_dialling_leader(value, pod, origin), exports)
            # The kubelet can no longer fill in one that has been left out.
            if ours != value or with_exports(value, dict.fromkeys(dropped, "")) != value:
                exports[name] = ours
            else:
                kept.append(variable)
    pod.main.pop("env", None)
    job.put(pod.main, "env", kept)
    return exports, dropped


def with_exports(text: str, exports: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: exports.get(found[1], found[0]), text)


def in_command(words: list[str], pod: Pod, origin: Origin) -> list[str]:
    own_name = "|".join(["HOSTNAME", *map(re.escape, _variables_with_pods_name(pod))])
    adapted = []
    for word in words:
        index = re.compile(rf"\$\{{({own_name})##\*-\}}")
        if origin.index_is_rank and (found := index.search(word)):
            pod.source.note(origin.path, f"{found[0]} is now ${{NODE_RANK}}")
            word = index.sub("${NODE_RANK}", word)
        if found := _reading_of(own_name).search(word):
            message = f"reads its pod's name, in {shown(found[0])}, and names hold no rank here"
            pod.source.refuse(origin.path, f"{message}: use NODE_RANK, which is 0 in the first pod")
        adapted.append(_dialling_leader(word, pod, origin))
    return adapted


def check_other_containers(pod: Pod, origin: Origin) -> None:
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod.template["spec"].get(kind, ())):
            if container is pod.main:
                continue
            path, who = pod.at("spec", kind, index), f"the container {shown(container.get('name'))}"
            text = json.dumps([container.get(key) for key in ("command", "args", "env")])
            if found := _host(pod, origin.host, rf"(\d+|{_VARIABLE})").search(
                text.replace("\\n", " ")
            ):
                message = f"{who} dials {shown(found[0])}, which is no host here"
                pod.source.refuse(path, f"{message}: remove that. Workers start when all pods have")
            if found := _USES_PLACE.search(text) or _THEIR_FIELD.search(text):
                pod.source.note(
                    path, f"{who} uses {shown(found[0])}, but only workers have ranks here"
                )


def _dialling_leader(text: str, pod: Pod, origin: Origin) -> str:
    leader = _host(pod, origin.leader, "0")
    if found := leader.search(text):
        pod.source.note(origin.path, f"the host {shown(found[0])} is now $MASTER_ADDR")
        text = leader.sub("$(MASTER_ADDR)", text)
    if found := _host(pod, origin.host, rf"(\d+|{_VARIABLE}|\{{\w*\}})").search(text):
        message = f"dials {shown(found[0])}, and pods have no DNS names here"
        pod.source.refuse(origin.path, f"{message}: only rank 0's can be reached, at MASTER_ADDR")
    return text


def _host(pod: Pod, role: str, index: str) -> re.Pattern[str]:
    """A pod's name in DNS, but not as part of a file's."""
    name, space = (pod.source.peek(("metadata", key), str) for key in ("name", "namespace"))
    stem = f"(?:{re.escape(name)}|{_VARIABLE})" if name else _VARIABLE
    domain = rf"(\.{stem})?(\.({re.escape(space or 'default')}|{_VARIABLE}|[\w-]+(?=\.svc)))?"
    return re.compile(
        rf"(?<![\w.-])(?<![^/]/){stem}-{role}-{index}{domain}(\.svc(\.cluster\.local)?)?(?![\w.-])"
    )


def _reading_of(own_name: str) -> re.Pattern[str]:
    """Taking the pod's name apart or testing it, as opposed to printing it."""
    value = rf"""(\$[{{(]?({own_name})\b[}})]?|(\$\(|`)hostname( -[sf])?[)`]?)["']?"""
    in_python = rf"""(gethostname\(\)|["']({own_name})["'][^])\n]*[])])"""
    return re.compile(
        rf"\$\{{({own_name})(#|: -|/)[^}}]*\}}"
        rf"""|{value} *(\| *(awk|cut|sed|rev|grep|tr|tail)\b|=~|==? |!=)|\bcase +"?{value}"""
        rf"|{in_python}(\.r?(split|partition)|\.endswith|\[| ==)"
    )


def _variables_with_pods_name(pod: Pod) -> list[str]:
    return [
        variable.get("name", "")
        for variable in pod.main.get("env", ())
        if variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") == "metadata.name"
    ]
