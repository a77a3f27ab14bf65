image:
  # No image is published. Build deploy/Containerfile, push it to your registry, and name it here.
  repository: registry.example.com/pgxact-exporter
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One Deployment (with storage, a StatefulSet) and one Service per shard. Each cluster belongs to one shard.
shards: 1
# Copies of each shard. Every copy polls all the shard's nodes. From 2 on, each shard has a PodDisruptionBudget.
replicas: 1

# The configuration file, as YAML; deploy/config.example.toml has every key. It becomes a ConfigMap, so it must hold
# no password. A change is reloaded without restarting the pods.
config:
  defaults:
    dsn: user=pgxact
  # Replace this placeholder, whose name never resolves. Give [] if all clusters come from includeConfigMaps.
  cluster:
    - name: placeholder
      node:
        - name: placeholder
          dsn: host=placeholder.invalid

# Existing ConfigMaps whose *.toml keys hold [[cluster]] tables. They are added to config.include.
includeConfigMaps: []

# Existing Secrets. Each key becomes the file /etc/pgxact-exporter/secrets/NAME/KEY.
secrets: []
#  - name: pgxact-password
#  - name: orders-ca
#    keys: [ca.crt]  # default: every key
#    optional: true  # start without it; only the nodes that need it fail

webConfig:
  # An existing Secret with the key web-config.yml, mounted with its other keys in /etc/pgxact-exporter/web.
  secretName: ""
  # What that file turns on, for the probes and the ServiceMonitor: http, https, or mtls if it requires client
  # certificates. The kubelet has none, so with mtls the probes only open a connection.
  protocol: http

# Keeps incidents and offender totals across restarts. Each shard is then a StatefulSet, and each pod has its own claim.
storage:
  enabled: false
  retention: 30d
  # The store's own limit. Keep it well below volumeSize: a damaged file that is set aside needs room too.
  size: 256MiB
  # Kubernetes lets no upgrade change these two. Choose a class with block or local volumes, not a network file system.
  volumeSize: 1Gi
  storageClassName: ""  # default: the cluster's
  # A PersistentVolumeClaim to use in place of a new one. It serves one pod, so shards and replicas must be 1.
  existingClaim: ""

log:
  level: info
  format: text  # or json

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  # Merged into the endpoint: interval, basicAuth, tlsConfig and so on. The rules ignore the operator's own
  # target labels. Add none that differs between two copies of a shard, or each copy raises its own alert.
  endpoint:
    interval: 15s
prometheusRule:
  # The rules cover every exporter in a Prometheus, so enable this in one release only.
  enabled: false
  labels: {}
  # The `namespace` label of a warning whose alert can also be critical. With none, no AlertmanagerConfig matches it.
  # NAMESPACE gives it the critical form's, which needs a wider inhibit rule than kube-prometheus's: see docs/alerts.md.
  warningNamespace: ""

# Where readers reach these, for the links in alerts and dashboards.
links:
  grafanaUrl: ""  # default: http://127.0.0.1:3000
  # SERVICE stands for the name of a shard's Service, as in https://SERVICE.example.com.
  exporterUrl: ""  # default: the pod's address in alerts, and http://127.0.0.1:10187 in dashboards

# One ConfigMap per dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  namespace: ""  # default: the release's
  labels:
    grafana_dashboard: "1"
  annotations: {}

# The API names users and backends. When enabled, only these NetworkPolicy peers may connect; none, if empty.
networkPolicy:
  enabled: false
  from: []

# No CPU limit: a throttled exporter polls late.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10187
  runAsGroup: 10187
  fsGroup: 10187  # lets the exporter read the mounted Secrets, and write its volume
  fsGroupChangePolicy: OnRootMismatch  # or each start would open the store's files to the group
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

fullnameOverride: ""
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: the copies of a shard prefer different nodes.
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
