#!/usr/bin/env bash
# Builds the images, starts a cluster, runs the suite on it, and removes the cluster.
# The cluster is kind where a Docker engine runs, and e2e/cluster elsewhere.
#
#   run.sh [PYTEST_ARGUMENT...]
#   run.sh --build      only builds the images
#   run.sh --built ...  uses those that were built last
#   run.sh [--built] --core ...  leaves out the stories that are marked `long`
#   run.sh --bench ...  measures speed, pauses, waking and the operator's costs, in place of the suite
set -euo pipefail
shopt -s extglob
cd "$(dirname "$0")/.."

export E2E_OPERATOR_IMAGE=localhost/din-operator:e2e E2E_RUNTIME_IMAGE=localhost/din-cpu:e2e
export E2E_VALKEY_IMAGE=localhost/valkey:e2e
cluster=e2e/cluster/cluster.sh images=e2e/cluster/images.sh mode=
[[ ! ${1-} =~ ^--(build|built|bench)$ ]] || { mode=$1; shift; }
model=(.venv/bin/python -m e2e.model)
suite=(.venv/bin/pytest -o testpaths=e2e --timeout=600 -v --durations=10)
[[ ${1-} != --core ]] || { model+=(--core) suite+=(-m "not long"); shift; }
suite+=("$@")
# Stories mostly wait for Kubernetes, and each needs its nodes to itself, so two clusters share them out.
names=(a b)
if [[ $mode == --bench ]]; then
  model+=(--bench) names=(a)
  suite=(.venv/bin/pytest -q --timeout=600 e2e/bench*.py "$@")
fi

die() { echo "run.sh: $*" >&2; exit 1; }
step() { echo "== [$SECONDS s] $*" >&2; }

await_models() {
  wait "$download"
  step "running the suite"
}

build_for_kind() {
  docker build --tag "$E2E_OPERATOR_IMAGE" .
  docker build --tag "$E2E_RUNTIME_IMAGE" --file images/Dockerfile .
  docker build --tag "$E2E_VALKEY_IMAGE" - <<<"FROM $(sed -n 's/^ *valkeyImage: //p' charts/din/values.yaml)"
}

run_on_kind() {
  local tools=$PWD/build/e2e
  mkdir -p "$tools"
  export PATH=$PATH:$tools/conda/bin KUBECONFIG=$tools/kubeconfig
  if ! hash kind kubectl helm 2>/dev/null; then
    hash micromamba 2>/dev/null || die "install kind, kubectl and helm, or micromamba, which then fetches them"
    micromamba create -qy -p "$tools/conda" --override-channels -c conda-forge \
      kubernetes-kind kubernetes-client kubernetes-helm
  fi

  step "starting kind"
  ! kind get clusters | grep -qx din-e2e || die "a kind cluster named din-e2e is already up"
  trap 'kind delete cluster --name din-e2e' EXIT
  kind create cluster --name din-e2e --config e2e/kind.yaml --wait 5m
  kind load docker-image --name din-e2e "$E2E_OPERATOR_IMAGE" "$E2E_RUNTIME_IMAGE" "$E2E_VALKEY_IMAGE"

  await_models
  E2E_STOP_NODE="docker pause" E2E_START_NODE="docker unpause" "${suite[@]}"
}

build_for_namespaces() {
  local operator runtime valkey
  e2e/cluster/install.sh
  $images base
  # PyPI's torch is over 5 GB with CUDA's libraries, so the image uses the checkout's copy.
  flock Makefile make setup # CI may be at it already
  $images share .venv/lib/python*/site-packages/@(cuda|functorch|nvidia|torch|triton)*
  exec {runtime}< <($images build images/Dockerfile . "$E2E_RUNTIME_IMAGE" --build-arg TORCH_INDEX=)
  operator=$($images build Dockerfile . "$E2E_OPERATOR_IMAGE")
  valkey=$($images valkey "$E2E_VALKEY_IMAGE")
  $cluster load "$operator" "$valkey"
  read -ru "$runtime" runtime || die "the runtime's image was not built"
  step "loading the images"
  $cluster load "$runtime"
}

each_cluster() { for name in "${names[@]}"; do CLUSTER_NAME=$name $cluster "$@"; done; }

run_on_namespaces() {
  local name workers=()
  for name in "${names[@]}"; do
    ! CLUSTER_NAME=$name $cluster run true 2>/dev/null ||
      die "a cluster is already up; remove it with CLUSTER_NAME=$name $cluster down"
    workers+=(--tx "popen//python=env CLUSTER_NAME=$name $cluster run .venv/bin/python")
  done
  step "starting the clusters"
  trap 'each_cluster down' EXIT
  each_cluster up

  await_models
  export E2E_ON_THIS_MACHINE=1 E2E_STOP_NODE="$cluster stop" E2E_START_NODE="$cluster start"
  if ((${#names[@]} > 1)); then "${suite[@]}" --dist=loadfile "${workers[@]}"; else each_cluster run "${suite[@]}"; fi
}

if docker info >/dev/null 2>&1; then where=kind; else where=namespaces; fi
if [[ $mode != --build ]]; then
  # The cluster may have no way out, so the models are downloaded here, while it is being made.
  "${model[@]}" &
  download=$!
fi
if [[ $mode != --built ]]; then
  step "building the images"
  "build_for_$where"
fi
[[ $mode == --build ]] || "run_on_$where"
step "done"
