# A split chosen by hand. With `replicas: 0` the network makes no ShardGroups of its own.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: manual
spec:
  model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
  replicas: 0
---
apiVersion: din.dev/v1alpha1
kind: ShardGroup
metadata:
  name: manual-front
spec: {network: manual, layerStart: 0, layerEnd: 19}
---
apiVersion: din.dev/v1alpha1
kind: ShardGroup
metadata:
  name: manual-back
spec: {network: manual, layerStart: 20, layerEnd: 29, replicas: 2}
