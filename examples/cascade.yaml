# The small model answers what it is sure of, and passes the rest to the network `large` in this namespace.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: assistant
spec:
  model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
  stages: 1
  cascade:
    network: large
    # Or any OpenAI-compatible API:
    # url: https://api.example.com/v1
    # model: their-model
    # keySecret: {name: cloud-key}
