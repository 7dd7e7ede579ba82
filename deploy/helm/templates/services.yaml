{{- range $name, $_ := .Values.services }}
{{- $w := include "payonce.workload" (list $ "services" $name) | fromJson }}
{{- if $w.enabled }}
{{- $metadata := include "payonce.metadata" (list $ $name) }}
{{- $labels := include "payonce.labels" (list $ $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: {{ $w.replicas }}
  # An old pod ends only once a new one has stayed up. During an outage none starts, so the old ones stay.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    {{- include "payonce.pod" (list $ $w) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  # A pod that fails /readyz can still be read, and told to pause.
  publishNotReadyAddresses: {{ eq $w.readiness "/readyz" }}
  selector:
    {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  # With minAvailable, a lone pod would block a drain. So would pods that an outage has made unready, by default.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
{{- end }}
{{- end }}
