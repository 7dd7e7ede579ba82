{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "payonce.metadata" (list . "metrics") | fromYaml) (pick .Values.podMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: payonce
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: http
      # These are the labels that deploy/prometheus/alerts.yml expects.
      relabelings:
        - {targetLabel: job, replacement: payonce}
        - {targetLabel: service, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
