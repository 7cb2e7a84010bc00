# docs/install.md shows how to build the images, and push or load them.
operator:
  image: din-operator:0.1.0
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# PodMonitors and alert rules for the Prometheus Operator, and a dashboard for Grafana's sidecar.
monitoring:
  # Needs runtime.metricsFrom.
  enabled: false
  # What your Prometheus selects them by, such as {release: kube-prometheus-stack}.
  labels: {}

# The schedulers and executors of every network. A change hands each scheduler's work to a new one, and
# reaches an executor when it is next replaced. A network's `spec.image` overrides both images.
runtime:
  cpuImage: din-cpu:0.1.0
  cudaImage: din-cuda:0.1.0
  # For networks with `state.valkey: {}`. It needs valkey-server and valkey-cli on its PATH.
  valkeyImage: valkey/valkey:9.1
  imagePullPolicy: IfNotPresent
  # Looked up in each network's namespace, as [{name: ...}].
  imagePullSecrets: []
  # As in a container's `env`; for instance HF_ENDPOINT for a Hub mirror, or HTTPS_PROXY.
  env: []
  # Who may connect to a network's HTTP port, as in a NetworkPolicy's `from`. Left empty, anyone may, also
  # in a namespace whose own policy denies all.
  httpFrom: []
  # Who may read every scheduler's metrics without a key, in the same form. Left empty, that port is closed.
  metricsFrom: []
  # json or text, for the operator too.
  logFormat: json
  # The time between the steps of a CA's rotation. A kubelet may take two minutes to deliver a Secret, and
  # delivers none to a pod that drains, which may take ten.
  rotationStepSeconds: 900

  # What anyone who may create an InferenceNetwork or a ShardGroup may ask for. Patterns take * and ?.
  allow:
    # Repositories beside those of the two images above, without a tag. Their code gets all that a pod has.
    images: []
    # Not all of NCCL_*: some of those load a library, or read or write a file.
    env:
      - NCCL_ALGO
      - NCCL_BUFFSIZE
      - NCCL_CROSS_NIC
      - NCCL_CUMEM_*
      - NCCL_DEBUG
      - NCCL_DEBUG_SUBSYS
      - NCCL_IB_*
      - NCCL_M??_NCHANNELS
      - NCCL_NET_GDR_*
      - NCCL_NVLS_*
      - NCCL_P2P_*
      - NCCL_PROTO
      - NCCL_SHM_*
      - NCCL_SOCKET_*
      - HF_HUB_DOWNLOAD_TIMEOUT
      - OMP_NUM_THREADS
      - PYTORCH_ALLOC_CONF
    # A device plugin gives a pod a part of its node.
    extendedResources: [rdma/*, nvidia.com/*, vpc.amazonaws.com/efa]
    # Claims in the network's namespace that may be read as a model.
    modelClaims: ["*"]
    # Those that may be a weightCache. Pods write to it, and the kubelet changes the group of all its files.
    cacheClaims: ["*weights*"]
    # Those that may be a network's storage. Schedulers write to it, and the kubelet changes its group too.
    storageClaims: ["*din-storage*"]
    # Hosts that a cascade's `url` may name, and so send prompts to. [] leaves only other networks.
    cascadeHosts: ["*"]
    # Whether a toleration may match the taints of the control plane's nodes, as one without a key does.
    controlPlane: false
