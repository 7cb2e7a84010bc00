# A checkpoint from the folder smollm2 of the PersistentVolumeClaim `models`. No pod needs the internet.
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: offline
spec:
  model:
    path: /models/smollm2
    volume:
      persistentVolumeClaim: {claimName: models}
      subPath: smollm2
