"""The command line of `trainshed-operator`."""

import argparse
import contextlib
import json
import re
from typing import Any

from trainshed.protocol import redaction
from trainshed_operator.api import quantity
from trainshed_operator.app import http
from trainshed_operator.callbacks import plugins
from trainshed_operator.workers.manifests.settings import PodSettings

_SECRET_OPTION = re.compile(r"(^|&)[^=&]*(key|password|secret|sig|signature|token)=|@", re.I)


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    defaults = PodSettings()
    parser = argparse.ArgumentParser(
        prog="trainshed-operator",
        description="Runs TrainJobs, in $KUBECONFIG's cluster or in its own. Of several operators"
        " with one $POD_NAMESPACE, one leads and the others stand by.",
    )
    parser.add_argument(
        "--namespace",
        type=_namespace,
        action="append",
        default=[],
        metavar="NAME",
        help="run only this namespace's jobs; repeatable (all namespaces)",
    )
    parser.add_argument(
        "--worker-image",
        default=defaults.worker_image,
        metavar="IMAGE",
        help="the image of jobs that name none (%(default)s)",
    )
    parser.add_argument(
        "--gpu-resource",
        default=defaults.gpu_resource,
        metavar="NAME",
        help="the resource that GPU stands for (%(default)s)",
    )
    parser.add_argument(
        "--gpu-device-class",
        metavar="NAME",
        help="the DeviceClass that serves useGpu by Dynamic Resource Allocation, in its place",
    )
    for name in ("cpu", "memory"):
        parser.add_argument(
            f"--{name}-per-gpu",
            type=_quantity,
            default=getattr(defaults.gpu_defaults, name),
            metavar="AMOUNT",
            help=f"the {name} requested for each GPU, unless a job names its own (%(default)s)",
        )
    parser.add_argument(
        "--accelerators",
        type=_accelerator_map,
        default={},
        metavar="JSON",
        help='node labels by acceleratorType, as in {"H100": {"pool": "h100"}}, laid over the'
        f" built-in ones ({', '.join(defaults.accelerators)})",
    )
    parser.add_argument(
        "--scheduler-name",
        metavar="NAME",
        help="the scheduler of jobs whose podTemplate names none",
    )
    parser.add_argument(
        "--pod-defaults",
        type=_pod_template,
        default={},
        metavar="JSON",
        help="a pod template that lies under every job's, as in"
        ' {"spec": {"priorityClassName": "training"}}',
    )
    parser.add_argument(
        "--default-storage",
        type=_storage_path,
        metavar="PATH",
        help="where jobs that name no storagePath keep their runs: pvc://claim/dir, a path that"
        " --pod-defaults mounts, or a URI such as s3://bucket/dir",
    )
    parser.add_argument(
        "--gang-schedulers",
        type=_scheduler_map,
        default={},
        metavar="JSON",
        help="gang schedulers that run under another schedulerName than their usual one, as in"
        ' {"default-scheduler": "scheduler-plugins"}',
    )
    parser.add_argument(
        "--start-timeout",
        type=_seconds,
        default=600,
        metavar="SECONDS",
        help="how long a pod may stay unscheduled, or its agent unreachable, before the group is"
        " released and tried again (%(default)s)",
    )
    parser.add_argument(
        "--callback",
        action="append",
        default=[],
        metavar="NAME",
        help=f"switch on a callback from the entry points {plugins.ENTRY_POINT_GROUP}; repeatable",
    )
    parser.add_argument(
        "--port",
        type=int,
        help=f"where /metrics, /healthz and /readyz are served ({http.DEFAULT_PORT})",
    )
    parser.add_argument(
        "--log-level",
        type=str.upper,
        default="INFO",
        choices=["DEBUG", "INFO", "WARNING", "ERROR"],
    )
    parser.add_argument("--log-format", default="text", choices=["text", "json"])
    return parser.parse_args(arguments)


def _namespace(text: str) -> str:
    if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a namespace's name; repeat the flag to name several"
        )
    return text


def _quantity(text: str) -> str:
    with contextlib.suppress(ValueError):
        if 0 <= quantity.parse_quantity(text) < 2**50:
            return text
    raise argparse.ArgumentTypeError("must be a quantity such as 2, 500m or 16Gi")


def _accelerator_map(text: str) -> dict[str, dict[str, str]]:
    try:
        parsed: dict[str, dict[str, str]] = json.loads(text)
        if all(isinstance(value, str) for labels in parsed.values() for value in labels.values()):
            return parsed
    except (ValueError, AttributeError):
        pass
    raise argparse.ArgumentTypeError('must be JSON like {"H100": {"label": "value"}}')


def _scheduler_map(text: str) -> dict[str, str]:
    with contextlib.suppress(ValueError, AttributeError):
        parsed: dict[str, str] = json.loads(text)
        if all(isinstance(value, str) for value in parsed.values()):
            return parsed
    raise argparse.ArgumentTypeError('must be JSON like {"my-scheduler": "volcano"}')


def _pod_template(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, AttributeError):
        parsed: dict[str, Any] = json.loads(text)
        if parsed.keys() <= {"metadata", "spec"}:
            return parsed
    raise argparse.ArgumentTypeError('must be JSON like {"metadata": {...}, "spec": {...}}')


def _storage_path(text: str) -> str:
    is_path = re.match(r"/|pvc://[a-z0-9][a-z0-9.-]*(/|$)|(?!pvc:)[a-z][a-z0-9+.-]*://.", text)
    if not is_path or "/../" in f"{text}/":
        raise argparse.ArgumentTypeError("must be pvc://claim/dir, an absolute path or a URI")
    place, _, options = text.partition("?")
    if redaction.without_credentials(place) != place or _SECRET_OPTION.search(options):
        raise argparse.ArgumentTypeError(
            "must hold no credentials, since every job's status shows it: give them to the pods"
            " through --pod-defaults"
        )
    return text


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdigit() or not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError("must be a positive number of seconds")
    return float(text)
