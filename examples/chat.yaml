apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: chat
spec:
  model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
  stages: 2
