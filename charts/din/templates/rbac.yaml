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
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # It writes a network's API key once, and reads no Secret.
  - apiGroups: [""]
    resources: [secrets, events]
    verbs: [create]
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
