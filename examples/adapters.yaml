# A model with storage, on which uploaded adapters and fine-tuning jobs are kept. See docs/adapters.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: din-storage
spec:
  accessModes: [ReadWriteOnce]  # with ReadWriteMany, a scheduler can move to another node
  resources:
    requests:
      storage: 5Gi
---
apiVersion: din.dev/v1alpha1
kind: InferenceNetwork
metadata:
  name: tuned
spec:
  model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  storage:
    persistentVolumeClaim:
      claimName: din-storage
  # Name your own here. A change restarts no pod.
  # adapters:
  #   - {name: sql, id: my-org/sql-lora, revision: v2}
  #   - {name: legal, path: /storage/mine/legal}
