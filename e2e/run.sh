#!/usr/bin/env bash
# Builds the images, starts a cluster, runs the suite on it, and removes the cluster.
# With --bench it measures the pauses that faults cause instead. Other arguments go to pytest.
# The cluster is kind where a Docker engine runs, and e2e/cluster elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."

export E2E_OPERATOR_IMAGE=localhost/din-operator:e2e E2E_RUNTIME_IMAGE=localhost/din-cpu:e2e
model=(.venv/bin/python -m e2e.model)
suite=(.venv/bin/pytest -o testpaths=e2e -v --durations=5 "$@")
if [[ ${1-} == --bench ]]; then
  model+=(--bench)
  suite=(.venv/bin/pytest -q --timeout=600 e2e/bench_pauses.py "${@:2}")
fi

die() { echo "run.sh: $*" >&2; exit 1; }
step() { echo "== [$SECONDS s] $*" >&2; }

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

  step "running the suite"
  E2E_STOP_NODE="docker pause" E2E_START_NODE="docker unpause" "${suite[@]}"
}

on_namespaces() {
  local cluster=e2e/cluster/cluster.sh operator runtime
  e2e/cluster/install.sh

  step "building the images"
  operator=$(e2e/cluster/images.sh build Dockerfile . "$E2E_OPERATOR_IMAGE")
  # torch comes from where this machine's pip gets it, unless TORCH_INDEX names an index.
  runtime=$(e2e/cluster/images.sh build images/Dockerfile . "$E2E_RUNTIME_IMAGE" \
    --build-arg "TORCH_INDEX=${TORCH_INDEX-}")

  step "starting the cluster"
  ! $cluster run true 2>/dev/null || die "a cluster is already up; remove it with $cluster down"
  trap 'e2e/cluster/cluster.sh down' EXIT
  $cluster up
  $cluster load "$operator"
  $cluster load "$runtime"

  step "running the suite"
  E2E_STOP_NODE="$cluster stop" E2E_START_NODE="$cluster start" $cluster run "${suite[@]}"
}

step "downloading the model" # now, because the cluster may have no way out
E2E_MODEL_FOLDER=$("${model[@]}")
export E2E_MODEL_FOLDER

if docker info >/dev/null 2>&1; then on_kind; else on_namespaces; fi
step "passed"
