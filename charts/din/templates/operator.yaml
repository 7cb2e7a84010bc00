apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "din.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "din.labels" . | nindent 4 }}
spec:
  # There is no leader election, so two never run at once. Networks serve on while none does.
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "din.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "din.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "din.name" . }}
      imagePullSecrets: {{ toJson .Values.operator.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations:
        # Lost executors wait for the operator, so it leaves a dead node as soon as they do.
        {{- range list "not-ready" "unreachable" }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        {{- end }}
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ .Values.operator.image | quote }}
          imagePullPolicy: {{ .Values.operator.imagePullPolicy }}
          env:
            - name: USER # kopf asks for it, and the image has no account for its uid
              value: din
            - name: GRPC_VERBOSITY # or gRPC writes a line of its own form whenever a scheduler stops
              value: NONE
            - name: DIN_LOG_FORMAT
              value: {{ .Values.runtime.logFormat | default "json" }}
            - name: DIN_RUNTIME
              value: {{ set (deepCopy .Values.runtime) "operatorNamespace" .Release.Namespace | toJson | replace "$" "$$" | quote }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
