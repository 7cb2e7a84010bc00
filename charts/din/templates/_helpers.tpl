{{- define "din.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "din.selector" -}}
app.kubernetes.io/name: din
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "din.labels" -}}
{{ include "din.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
