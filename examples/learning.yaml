# The small model learns, for each API key apart, from what it passes on to the network `large`.
# It stores those prompts and their answers on the claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: din-storage
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
---
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: apprentice
spec:
  model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
  stages: 1
  cascade: {network: large}
  storage: {persistentVolumeClaim: {claimName: din-storage}}
  learning:
    retentionHours: 168
