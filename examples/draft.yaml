# A small model beside the scheduler guesses tokens, and the two stages check several in one trip.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: drafted
spec:
  model: {id: HuggingFaceTB/SmolLM2-1.7B-Instruct}
  stages: 2
  draft:
    model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
    memory: 1536Mi
