# A gated model on a pool of GPU nodes. The planner chooses its stages and ranks.
# First: kubectl create secret generic hub-token --from-literal=token=YOUR_TOKEN
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: llama
spec:
  model:
    id: meta-llama/Llama-3.1-8B-Instruct
    tokenSecret: {name: hub-token}
  device: cuda
  nodeSelector: {din.dev/pool: gpu}
