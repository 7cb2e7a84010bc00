# The text, the first and last layers and the sampling stay at the edge, which may be one node.
# The cloud sees only activations. Those can still reveal much of a prompt: see docs/sites.md.
#   kubectl label node NODE node-restriction.kubernetes.io/site=edge
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: private
spec:
  model: {id: HuggingFaceTB/SmolLM2-360M-Instruct}
  stages: 3 # edge, cloud, edge
  sites:
    - name: edge
      nodeSelector: {node-restriction.kubernetes.io/site: edge} # no kubelet can give its own node this label
      trusted: true
    - name: cloud
      nodeSelector: {node-restriction.kubernetes.io/site: cloud}
