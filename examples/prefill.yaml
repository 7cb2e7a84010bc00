# Long prompts are computed on a pool of their own, in two stages, and hold up no open stream.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: documents
spec:
  model: {id: HuggingFaceTB/SmolLM2-360M-Instruct}
  replicas: 2
  nodeSelector: {din.dev/pool: decode}
  prefill:
    stages: 2
    nodeSelector: {din.dev/pool: prefill}
