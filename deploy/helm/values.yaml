# docs/kubernetes.md explains these values, and examples/ shows some to start from.

# With its tag or digest: the one that the release workflow published, or your own.
image: ""

# Any flag of docs/configuration.md, without its dashes. The chart refuses to install while one is empty.
settings:
  brokers: ""
  registry: ""
  provider-url: ""
  log-format: json

# Files from your own Secrets. An entry NAME is given to the flag --NAME-file:
#   provider-key: {name: stripe, key: secret-key}
secrets: {}

serviceAccount:
  name: "" # of one that exists. Without it, the chart makes its own, with these annotations.
  annotations: {}

# Make a PodMonitor for the Prometheus Operator. Without one, the pods get prometheus.io annotations.
podMonitor:
  enabled: false
  labels: {}

# Each service and job starts from these, and can override any of them.
defaults:
  enabled: true
  replicas: 2
  # An outage or an alarm fails /readyz in every pod at once, and would leave a Service with no pod just when orders
  # must still be accepted and read. A process listens only once it has checked its parts, so /healthz still stops a
  # rollout with a wrong address or login for Kafka, the registry or the database.
  readiness: /healthz
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  env: {} # variables that are not payonce's own, such as HTTPS_PROXY
  podLabels: {}
  podAnnotations: {}
  # Any fields of the pod's spec, such as imagePullSecrets, nodeSelector and tolerations.
  pod:
    automountServiceAccountToken: false
    terminationGracePeriodSeconds: 35 # 5 to leave the Service, and 30 to finish what is in flight
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      fsGroup: 65532
      seccompProfile: {type: RuntimeDefault}

# `mounts` lists the secrets that a pod gets. A plain name must be given; a name with * takes any that begin so.
# A pod that gets NAME also gets second-NAME, for changing a key.
# `links` gives a flag the address of another service, if that one is enabled.
services:
  order:
    args: [order]
    mounts: [database, database-*, kafka-*, registry-*, logs-*, api-key, admin-key]

  payment:
    args: [payment]
    mounts: [database, database-*, kafka-*, registry-*, logs-*, api-key, admin-key, provider-key, provider-*]
    readiness: /readyz # so that a rollout goes on only while the new pods can use Kafka, the registry and the database

  retry:
    args: [retry]
    mounts: [database, database-*, kafka-*, registry-*, logs-*, api-key, admin-key, provider-key, provider-*]

  audit:
    args: [audit, --serve]
    replicas: 1
    mounts: [database, database-*, kafka-*, registry-*, logs-*, admin-key, provider-key]
    links: {orders-url: order, retry-url: retry}

  console:
    args: [console]
    replicas: 1
    mounts: [logs-*, admin-key]
    links: {orders-url: order, payment-url: payment, retry-url: retry, audit-url: audit}

  gateway:
    enabled: false
    args: [gateway]
    replicas: 1 # a consumer instance lives in one process
    mounts: [kafka-*, registry-*, logs-*, api-key]

  notify:
    enabled: false
    args: [notify]
    mounts: [kafka-*, registry-*, logs-*, webhook-secret]
    settings: {webhook-url: ""}
    readiness: /readyz

jobs:
  # Runs before each install and upgrade.
  setup:
    mounts: [database, database-*, kafka-*, registry-*]

  # Runs for `helm test`.
  doctor:
    mounts: [database, database-*, kafka-*, registry-*, provider-key]

  prune:
    enabled: false
    olderThan: "" # in days, such as 400d
    schedule: "17 3 * * *"
    mounts: [database, database-*, kafka-*, registry-*]
