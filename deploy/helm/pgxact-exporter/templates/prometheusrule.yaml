{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/pgxact.rules.yml" }}
{{- if not (contains "groups:" $rules) }}
{{- fail "files/pgxact.rules.yml must be a link to alerts/pgxact.rules.yml: use a checkout with symbolic links" }}
{{- end }}
{{- $settings := dict
  "grafana_url" (.Values.links).grafanaUrl
  "exporter_url" (.Values.links).exporterUrl
  "warning_namespace" .Values.prometheusRule.warningNamespace }}
{{- range $key, $value := $settings }}
{{- with $value }}
{{- $rules = regexReplaceAllLiteral (printf ` %s: ".*"` $key) $rules (printf " %s: %q" $key (trimSuffix "/" .)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "pgxact.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "pgxact.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- trim $rules | nindent 2 }}
{{- end }}
