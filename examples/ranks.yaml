# Two stages of eight GPUs, each on two nodes that RDMA joins. The claim `weights` keeps the downloads.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: large
spec:
  model: {id: Qwen/Qwen2.5-72B-Instruct}
  device: cuda
  stages: 2
  tensorParallel: 8
  ranksPerPod: 4
  transport: collective
  extendedResources: {rdma/hca: 1}
  env: {NCCL_IB_HCA: mlx5}
  weightCache:
    persistentVolumeClaim: {claimName: weights}
