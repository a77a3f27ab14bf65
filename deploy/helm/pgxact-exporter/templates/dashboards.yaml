{{- if .Values.dashboards.enabled }}
{{- $shipped := "http://127.0.0.1:10187" }}
{{- /* A dashboard has one default address: the first shard's. No pod's address is known here. */}}
{{- $exporter := (.Values.links).exporterUrl | default $shipped | trimSuffix "/" }}
{{- $exporter = replace "SERVICE" (printf "%s-0" (include "pgxact.fullname" .)) $exporter }}
{{- $exporter = replace "INSTANCE" "127.0.0.1:10187" $exporter }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pgxact.fullname" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (include "pgxact.labels" $ | fromYaml) ($.Values.dashboards.labels | default dict) | toYaml | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes the keys of all ConfigMaps into one folder, hence the prefix. */}}
  pgxact-{{ base $path }}: |
    {{- $.Files.Get $path | replace $shipped $exporter | trim | nindent 4 }}
{{- else }}
{{- fail "files/dashboards must be a link to dashboards/: use a checkout with symbolic links" }}
{{- end }}
{{- end }}
