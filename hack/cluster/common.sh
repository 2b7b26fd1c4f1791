# Shared by the sandbox's scripts. The caller sets `dir`, the state directory.

parts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=${parts%/hack/cluster}
python=$root/.venv/bin/python
api=10.77.0.1
export PATH=$root/.tools/bin:$root/.venv/bin:$PATH:/usr/sbin:/sbin

die() { echo "sandbox: $*" >&2; exit 1; }

# Points every client at the sandbox, and away from the user's own clusters and caches.
use_cluster_environment() {
  unset "${!HELM_@}" KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT KUBERNETES_MASTER
  unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
  export SANDBOX_DIR=$dir KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kube-cache KUBERC=off
  export HELM_CACHE_HOME=$dir/helm HELM_CONFIG_HOME=$dir/helm HELM_DATA_HOME=$dir/helm
  export RAY_USAGE_STATS_ENABLED=0 AWS_EC2_METADATA_DISABLED=true
}

# wait_for CMD...: until CMD succeeds. Gives up after three minutes, or when a daemon has died.
wait_for() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    [[ ! -s $dir/failed ]] || die "$(head -n 1 "$dir/failed") exited"
    ((SECONDS < deadline)) || die "timed out on: $*"
    sleep 0.2
  done
}

# spawn NAME CMD...: starts a daemon. Bash has background commands ignore SIGINT, and every
# container would inherit that.
spawn() {
  local name=$1
  shift
  mkdir -p "$dir/daemons"
  while :; do
    env --default-signal "$@" >>"$dir/log/$name" 2>&1 &
    echo $! >"$dir/daemons/$name.pid"
    wait $! && exit
    [[ -e $dir/daemons/$name.held ]] || { echo "$name" >>"$dir/failed"; exit; }
    rm "$dir/daemons/$name.pid"
    while [[ -e $dir/daemons/$name.held ]]; do sleep 0.1; done
  done &
}

# hold NAME...: kills these daemons, until `let_go` starts them again.
hold() {
  local name
  for name; do
    touch "$dir/daemons/$name.held"
    if [[ -e $dir/daemons/$name.pid ]]; then kill -KILL "$(<"$dir/daemons/$name.pid")"; fi
    wait_for test ! -e "$dir/daemons/$name.pid"
  done
}

let_go() {
  local name
  for name; do
    rm -f "$dir/daemons/$name.held"
    wait_for test -e "$dir/daemons/$name.pid"
  done
}

# cover PATH MOUNT_ARGS...: mounts over PATH, and keeps a checkout that lies under it in sight.
cover() (
  cd "$root"
  mount "${@:2}" "$1"
  if [[ $root == "$1"/* ]]; then
    mkdir -p "$root"
    mount --no-canonicalize --rbind . "$root"
  fi
)
