# No image is published. docs/kubernetes.md shows how to build these and push or load them.
operator:
  image: din-operator:0.1.0
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 192Mi}
  nodeSelector: {}
  tolerations: []

# The schedulers and executors of every network. A change hands each scheduler's work to a new one, and
# reaches an executor when it is next replaced. A network's `spec.image` overrides both images.
runtime:
  cpuImage: din-cpu:0.1.0
  cudaImage: din-cuda:0.1.0
  imagePullPolicy: IfNotPresent
  # Looked up in each network's namespace, as [{name: ...}].
  imagePullSecrets: []
  # As in a container's `env`; for instance HF_ENDPOINT for a Hub mirror, or HTTPS_PROXY.
  env: []
