#!/usr/bin/env bash
# Builds the images, starts a cluster, runs the suite on it, and removes the cluster.
# With --bench it measures the pauses that faults cause instead. Other arguments go to pytest.
# The cluster is kind where a Docker engine runs, and e2e/cluster elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."

export E2E_OPERATOR_IMAGE=localhost/din-operator:e2e E2E_RUNTIME_IMAGE=localhost/din-cpu:e2e
model=(.venv/bin/python -m e2e.model)
suite=(.venv/bin/pytest -o testpaths=e2e --timeout=600 -v --durations=5 "$@")
if [[ ${1-} == --bench ]]; then
  model+=(--bench)
  suite=(.venv/bin/pytest -q --timeout=600 e2e/bench_pauses.py "${@:2}")
fi

die() { echo "run.sh: $*" >&2; exit 1; }
step() { echo "== [$SECONDS s] $*" >&2; }

await_models() {
  wait "$download"
  step "running the suite"
}

on_kind() {
  local tools=$PWD/build/e2e
  mkdir -p "$tools"
  export PATH=$PATH:$tools/conda/bin KUBECONFIG=$tools/kubeconfig
  if ! hash kind kubectl helm 2>/dev/null; then
    hash micromamba 2>/dev/null || die "install kind, kubectl and helm, or micromamba, which then fetches them"
    micromamba create -qy -p "$tools/conda" --override-channels -c conda-forge \
      kubernetes-kind kubernetes-client kubernetes-helm
  fi

  step "building the images"
  docker build --tag "$E2E_OPERATOR_IMAGE" .
  docker build --tag "$E2E_RUNTIME_IMAGE" --file images/Dockerfile .

  step "starting kind"
  ! kind get clusters | grep -qx din-e2e || die "a kind cluster named din-e2e is already up"
  trap 'kind delete cluster --name din-e2e' EXIT
  kind create cluster --name din-e2e --config e2e/kind.yaml --wait 5m
  kind load docker-image --name din-e2e "$E2E_OPERATOR_IMAGE" "$E2E_RUNTIME_IMAGE"

  await_models
  E2E_STOP_NODE="docker pause" E2E_START_NODE="docker unpause" "${suite[@]}"
}

on_namespaces() {
  local cluster=e2e/cluster/cluster.sh images=e2e/cluster/images.sh operator runtime
  ! $cluster run true 2>/dev/null || die "a cluster is already up; remove it with $cluster down"
  e2e/cluster/install.sh
  $images base

  step "building the images"
  # torch comes from where this machine's pip gets it, unless TORCH_INDEX names an index.
  exec {runtime}< <($images build images/Dockerfile . "$E2E_RUNTIME_IMAGE" --build-arg "TORCH_INDEX=${TORCH_INDEX-}")
  operator=$($images build Dockerfile . "$E2E_OPERATOR_IMAGE")
  $cluster load "$operator"
  read -ru "$runtime" runtime || die "the runtime's image was not built"
  step "loading the images"
  $cluster load "$runtime"

  step "starting the cluster"
  trap 'e2e/cluster/cluster.sh down' EXIT
  $cluster up

  await_models
  E2E_ON_THIS_MACHINE=1 E2E_STOP_NODE="$cluster stop" E2E_START_NODE="$cluster start" $cluster run "${suite[@]}"
}

# The cluster may have no way out, so the models are downloaded here, while it is being made.
"${model[@]}" &
download=$!

if docker info >/dev/null 2>&1; then on_kind; else on_namespaces; fi
step "passed"
