{{- $shards := int .Values.shards }}
{{- /* An upgrade with --reuse-values has no defaults for values that are newer than its release. */}}
{{- $storage := .Values.storage | default dict }}
{{- if and $storage.enabled $storage.existingClaim (or (gt $shards 1) (gt (int .Values.replicas) 1)) }}
{{- fail "storage.existingClaim serves one pod: set shards and replicas to 1, or let the chart make the claims" }}
{{- end }}
{{- range $shard := until $shards }}
{{- with $ }}
{{- $name := printf "%s-%d" (include "pgxact.fullname" .) $shard }}
{{- if and $storage.enabled (gt (len $name) 52) }}
{{- fail (printf "a StatefulSet named %s, with over 52 characters, could start no pod: set fullnameOverride" $name) }}
{{- end }}
{{- $selector := include "pgxact.shardSelector" (list . $shard) }}
---
apiVersion: apps/v1
kind: {{ if $storage.enabled }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pgxact.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $storage.enabled }}
  {{- /* A store admits one process. A StatefulSet ends each pod before it starts the one that takes over its claim. */}}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- if not $storage.existingClaim }}
  volumeClaimTemplates:
    {{- /* No version labels: an upgrade cannot change this template. */}}
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $storage.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $storage.volumeSize }}}
  {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  # Long enough for Prometheus to scrape a new pod before the old one goes.
  minReadySeconds: 30
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- /* No checksum of the config: a restart would lose the timers and episodes that a reload keeps. */}}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service's variables would land among the exporter's own PGXACT_* ones.
      enableServiceLinks: false
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- $selector | nindent 20 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: exporter
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config.file=/etc/pgxact-exporter/config/config.toml
            - --web.listen-address=:10187
            - --log.level={{ .Values.log.level }}
            - --log.format={{ .Values.log.format }}
            {{- if gt $shards 1 }}
            - --shard={{ $shard }}/{{ $shards }}
            {{- end }}
            {{- if .Values.webConfig.secretName }}
            - --web.config.file=/etc/pgxact-exporter/web/web-config.yml
            {{- end }}
            {{- if $storage.enabled }}
            {{- /* The volume's top folder belongs to root, so the exporter makes a private one inside it. */}}
            - --storage.path=/var/lib/pgxact-exporter/store
            - --storage.retention={{ $storage.retention }}
            - --storage.size={{ $storage.size }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 10187}
          readinessProbe:
            {{- include "pgxact.probe" (list . "/-/ready") | nindent 12 }}
          livenessProbe:
            {{- include "pgxact.probe" (list . "/-/healthy") | nindent 12 }}
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- /* Whole folders: the kubelet never updates a file mounted by subPath. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/pgxact-exporter/config, readOnly: true}
            {{- range $index, $name := .Values.includeConfigMaps }}
            - {name: include-{{ $index }}, mountPath: /etc/pgxact-exporter/include/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/pgxact-exporter/secrets/{{ $secret.name }}, readOnly: true}
            {{- end }}
            {{- if .Values.webConfig.secretName }}
            - {name: web, mountPath: /etc/pgxact-exporter/web, readOnly: true}
            {{- end }}
            {{- if $storage.enabled }}
            - {name: store, mountPath: /var/lib/pgxact-exporter}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "pgxact.fullname" . }}}
        {{- range $index, $name := .Values.includeConfigMaps }}
        - name: include-{{ $index }}
          configMap: {name: {{ quote $name }}}
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ quote $secret.name }}
            optional: {{ $secret.optional | default false }}
            defaultMode: {{ 0440 }}
            {{- with $secret.keys }}
            items:
              {{- range . }}
              - {key: {{ quote . }}, path: {{ quote . }}}
              {{- end }}
            {{- end }}
        {{- end }}
        {{- with .Values.webConfig.secretName }}
        - name: web
          secret: {secretName: {{ quote . }}, defaultMode: {{ 0440 }}}
        {{- end }}
        {{- if and $storage.enabled $storage.existingClaim }}
        - name: store
          persistentVolumeClaim: {claimName: {{ quote $storage.existingClaim }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
