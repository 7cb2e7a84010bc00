{{- if (.Values.monitoring).enabled }}
{{- if not .Values.runtime.metricsFrom }}
{{- fail "monitoring.enabled needs runtime.metricsFrom, which says where Prometheus runs; see docs/observing.md" }}
{{- end }}
{{- $labels := merge (include "din.labels" . | fromYaml) (.Values.monitoring.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-schedulers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
    matchExpressions: [{key: din.dev/network, operator: Exists}]
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {targetLabel: job, replacement: din-scheduler}
        - {targetLabel: network, sourceLabels: [__meta_kubernetes_pod_label_din_dev_network]}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "din.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "din.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {targetLabel: job, replacement: din-operator}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}-alerts
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  din.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
