# No executor runs while it is idle, and up to four copies in a burst. The claim keeps the weights for a
# quick start, and Valkey the prefixes that were computed.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: bursty
spec:
  model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
  autoscaling: {minReplicas: 0, maxReplicas: 4, queueSeconds: 2}
  weightCache: {persistentVolumeClaim: {claimName: weights}}
  state: {size: 1Gi, valkey: {}}
