# Layers across two sites. The scheduler runs at the first, and a token crosses the slow link there and back.
#   kubectl label node NODE node-restriction.kubernetes.io/site=edge
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: spread
spec:
  model: {id: HuggingFaceTB/SmolLM2-360M-Instruct}
  stages: 2 # left out, a model that fits at the edge stays there
  sites:
    - name: edge
      nodeSelector: {node-restriction.kubernetes.io/site: edge}
    - name: cloud
      nodeSelector: {node-restriction.kubernetes.io/site: cloud}
