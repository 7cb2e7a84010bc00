# RBAC cannot give a right to only some Secrets or pods, so this takes back what the operator does not need.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "din.name" . }}
  labels: {{- include "din.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "din.name" . }}'
  validations:
    - expression: >-
        request.kind.kind != 'Secret' || object.type in ['din.dev/identity', 'din.dev/cascade-link', 'din.dev/adapter-list']
        || (request.operation == 'CREATE' && object.type in ['din.dev/state', 'din.dev/trust'])
        || (request.operation == 'CREATE' && object.type == 'Opaque' && request.name.endsWith('-api-key'))
      message: the operator writes only networks' identities, their cascades' links, their lists of adapters, their stores' secrets, their sites' tokens and their first API keys
      reason: Forbidden
    - expression: >-
        request.kind.kind != 'Pod'
        || (oldObject.metadata.?labels['app.kubernetes.io/managed-by'].orValue('') == 'din-operator'
        && object.spec == oldObject.spec)
      message: the operator changes only the metadata of its own pods
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "din.name" . }}
  labels: {{- include "din.labels" . | nindent 4 }}
spec:
  policyName: {{ include "din.name" . }}
  validationActions: [Deny]
