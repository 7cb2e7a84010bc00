apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "din.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "din.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "din.name" . }}
  labels: {{- include "din.labels" . | nindent 4 }}
rules:
  - apiGroups: [din.dev]
    resources: [inferencenetworks]
    verbs: [list, watch]
  - apiGroups: [din.dev]
    resources: [shardgroups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [din.dev]
    resources: [inferencenetworks/status, shardgroups/status]
    verbs: [patch]
  # Some clusters ask for this before they accept an owner reference with blockOwnerDeletion.
  - apiGroups: [din.dev]
    resources: [inferencenetworks/finalizers, shardgroups/finalizers]
    verbs: [update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # A storage claim's access mode says whether its schedulers must share a node.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # It fetches only those that a network names, and write-limits.yaml says which it may write.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update]
  # Schedulers get an account that can use their one Lease. The operator only annotates a Lease, but
  # Kubernetes lets it grant only rights that it holds.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "din.name" . }}
  labels: {{- include "din.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "din.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "din.name" . }}
    namespace: {{ .Release.Namespace | quote }}
