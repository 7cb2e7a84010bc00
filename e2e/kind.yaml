# A CPU pool of two nodes, and a GPU pool of one. The tests give that node its fake GPUs.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: worker
    labels: {din.dev/pool: cpu}
  - role: worker
    labels: {din.dev/pool: cpu}
  - role: worker
    labels: {din.dev/pool: gpu}
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
