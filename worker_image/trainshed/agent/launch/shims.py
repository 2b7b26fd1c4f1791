"""Small scripts on a shell script's PATH, which put our `sitecustomize` back on PYTHONPATH."""

import os
import pathlib
import shlex
import shutil
from collections.abc import Iterable, Mapping

from trainshed.agent.pod import Pod

_SHELL = "/bin/sh"
_PYTHONS = ("python", "python3")
_RUNNERS = ("uv", "poetry")  # each puts a virtual environment first on the PATH
# For a launcher that is installed, but whose script is not on the PATH.
MODULES = {
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.accelerate_cli",
    "accelerate-launch": "accelerate.commands.launch",
    "deepspeed": "deepspeed.launcher.runner",
}
_NAMES = (*_PYTHONS, *_RUNNERS, *MODULES)
_OTHERWISE = {name: f'exec python3 -m {module} "$@"' for name, module in MODULES.items()}
_OTHERWISE["python"] = 'exec python3 "$@"'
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
  case $_trainshed_next in {home}/*) continue ;; esac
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


def install(pod: Pod, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead a script to them."""
    if not os.path.exists(_SHELL):
        return {}
    path = os.pathsep.join(os.get_exec_path(variables))
    # At first only for what is there: a script may install what `command -v` does not find.
    own = (pod.job.command or ())[:1]
    present = [name for name in _NAMES if name in own or shutil.which(name, path=path)]
    first, later, bash_env = (pod.scratch / "shims" / name for name in ("present", "all", "bash"))
    _write(pod, first, present)
    _write(pod, later, {*present, *_PYTHONS, *MODULES})
    bash_env.write_text(_BASH_ENV.format(**_places(pod, later)))
    return {
        "PATH": f"{first}{os.pathsep}{path}",
        "BASH_ENV": str(bash_env),
        "TRAINSHED_BASH_ENV": variables.get("BASH_ENV", ""),
    }


def _write(pod: Pod, directory: pathlib.Path, names: Iterable[str]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        otherwise = _OTHERWISE.get(name, f"echo '{name}: not found' >&2; exit 127")
        text = _SHIM.format(name=name, otherwise=otherwise, **_places(pod, directory))
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)


def _places(pod: Pod, shims: pathlib.Path) -> dict[str, str]:
    places = {"startup": startup_directory(pod), "library": pod.library, "shims": shims}
    places["home"] = shims.parent
    return {name: shlex.quote(str(directory)) for name, directory in places.items()}
