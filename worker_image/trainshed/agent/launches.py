"""The agent's part in making a job one world: shims on the PATH, and a watch for refusals."""

import asyncio
import contextlib
import json
import os
import pathlib
import re
import shlex
import shutil
import time
from collections.abc import Callable, Mapping

from trainshed.agent import processes
from trainshed.agent.pod import Pod
from trainshed.launchers import command_line, place, size
from trainshed.protocol.messages import Failure
from trainshed.worker import python_command
from trainshed.worker.briefing import Briefing

_POLL_S = 0.5  # less than any launcher takes to import torch and start its program
_DEAFENING = re.compile(r"-\w*[EIS]\w*")  # with these, Python runs no `sitecustomize` of ours
_OLD_PYTHON = re.compile(r"python3\.\d$")
_SHELL = "/bin/sh"
_RUNNERS = ("uv", "poetry")  # each puts a virtual environment first on the PATH
# Each is read without being installed, so that an image needs only what the program imports.
MODULES = {
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.accelerate_cli",
    "accelerate-launch": "accelerate.commands.launch",
    "deepspeed": "deepspeed.launcher.runner",
}
# Puts back what a script has dropped from PYTHONPATH, and runs the next of its name on the PATH.
_SHIM = """#!/bin/sh
case ":${{PYTHONPATH-}}:" in
  *:{startup}:*) ;;
  *) export PYTHONPATH={startup}:{library}${{PYTHONPATH:+:"$PYTHONPATH"}} ;;
esac
_trainshed_rest=${{PATH#*{shims}:}}:
while [ -n "$_trainshed_rest" ]; do
  _trainshed_next=${{_trainshed_rest%%:*}}
  _trainshed_next=${{_trainshed_next:-.}}/{name}
  _trainshed_rest=${{_trainshed_rest#*:}}
  if [ -f "$_trainshed_next" ] && [ -x "$_trainshed_next" ] && ! [ "$_trainshed_next" -ef "$0" ]
  then exec "$_trainshed_next" "$@"
  fi
done
{otherwise}
"""
# Bash reads this before a script. A command that lacks our PYTHONPATH finds the shims first, though
# the script has activated a virtual environment. PYTHONPATH itself stays as the script has set it,
# for a line such as `cd $PYTHONPATH`. The redirections keep this out of what `set -x` prints.
_BASH_ENV = r"""{{
  _trainshed_shims={shims} _trainshed_startup={startup}
  eval "_trainshed_own=\"${{TRAINSHED_BASH_ENV-}}\""  # the image's, expanded as bash would
  _trainshed_own=${{_trainshed_own/#\~/${{HOME-}}}}
}} 2>/dev/null
if [[ -f $_trainshed_own ]]; then . "$_trainshed_own"; fi
{{ trap '{{
  case ${{PATH-}} in "$_trainshed_shims":*) ;; *)
    if [[ :${{PYTHONPATH-}}: != *:"$_trainshed_startup":* ||
      $BASH_COMMAND == *PYTHONPATH=* && $BASH_COMMAND != *PYTHONPATH=*PYTHONPATH* ]]
    then PATH=$_trainshed_shims:${{PATH-}}
    fi
  esac
}} 2>/dev/null' DEBUG; }} 2>/dev/null
"""


def startup_directory(pod: Pod) -> pathlib.Path:
    return pod.library / "trainshed" / "worker" / "startup"


def install_shims(pod: Pod, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead a script to them."""
    if not os.path.exists(_SHELL):
        return {}
    path = os.pathsep.join(os.get_exec_path(variables))
    shims = pod.scratch / "bin"
    shims.mkdir(exist_ok=True)
    places = {"startup": startup_directory(pod), "library": pod.library, "shims": shims}
    quoted = {name: shlex.quote(str(directory)) for name, directory in places.items()}
    endings = {name: f'exec python3 -m {module} "$@"' for name, module in MODULES.items()}
    endings["python"] = 'exec python3 "$@"'  # an image may lack it, and its venv have it
    for name in ("python3", *(name for name in _RUNNERS if shutil.which(name, path=path))):
        endings[name] = f"echo '{name}: not found' >&2; exit 127"
    for name, otherwise in endings.items():
        (shims / name).write_text(_SHIM.format(name=name, otherwise=otherwise, **quoted))
        (shims / name).chmod(0o755)
    bash_env = pod.scratch / "bash-env"
    bash_env.write_text(_BASH_ENV.format(**quoted))
    return {
        "PATH": f"{shims}{os.pathsep}{path}",
        "BASH_ENV": str(bash_env),
        "TRAINSHED_BASH_ENV": variables.get("BASH_ENV", ""),
    }


async def watch(
    pod: Pod, brief: Briefing, tree: processes.Tree, fail: Callable[[Failure], None]
) -> None:
    """Fail the attempt for good if a process refuses its world, or a launcher has got past us."""
    file = place.refusal_file(pod.scratch, brief.attempt)
    while True:
        await asyncio.sleep(_POLL_S)
        if file.exists():
            fail(Failure(**json.loads(file.read_bytes()), time=time.time(), permanent=True))
            file.unlink()
        for pid in tree.descendants() if pod.job.command else ():
            if found := _objection(pid, pod, brief):
                reason, summary = found
                rank, now = brief.assignment.first_rank, time.time()
                fail(Failure(rank=rank, reason=reason, summary=summary, time=now, permanent=True))


def _objection(pid: int, pod: Pod, brief: Briefing) -> tuple[str, str] | None:
    words = _listed(pid, "cmdline")
    python = python_command.parse(words) if words else None
    if not (python and (launch := command_line.read(words))):
        return None
    variables = dict(entry.partition("=")[::2] for entry in _listed(pid, "environ"))
    has_hook = str(startup_directory(pod)) in variables.get("PYTHONPATH", "").split(os.pathsep)
    is_deaf = any(map(_DEAFENING.fullmatch, python.flags))
    with contextlib.suppress(OSError):
        is_deaf |= bool(_OLD_PYTHON.search(os.readlink(f"/proc/{pid}/exe")))
    if not variables or (has_hook and not is_deaf) or place.JOINED_VARIABLE in variables:
        return None
    is_per_pod = pod.job.launch == "PerPod"
    asked = size.of(size.with_defaults(launch, variables), lambda _: None)
    if summary := size.missing(asked, brief, is_per_pod=is_per_pod):
        return size.MISSING_REASON, summary
    copies = brief.assignment.pod_count if is_per_pod else brief.assignment.world_size
    if copies == 1 or (asked and asked.min_nodes >= copies):
        return None
    if brief.assignment.replica or variables.get(place.SWITCH_VARIABLE) == "0":
        return None
    return "WorldMismatch", (
        f"ran {launch.launcher.name} out of trainshed's reach, so each worker would train a world"
        " of its own. Have the script keep PYTHONPATH, as in PYTHONPATH=src:$PYTHONPATH, and use"
        " Python 3.10 or newer with none of -E, -I and -S"
    )


def _listed(pid: int, name: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.fsdecode(pathlib.Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]
    return []
