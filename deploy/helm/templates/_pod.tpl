{{/* The template of a workload's pod. It takes (list $ WORKLOAD). */}}
{{- define "payonce.pod" -}}
{{- $root := first . }}
{{- $w := last . }}
{{- $serves := hasPrefix "services." $w.path }}
{{- $annotations := $w.podAnnotations | default dict }}
{{- if and $serves (not $root.Values.podMonitor.enabled) }}
  {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") }}
{{- end }}
{{- $spec := include "payonce.podSpec" (list $root $w $serves) | fromYaml }}
{{- /* A list in `pod` would replace ours, and a sidecar would then take the service's place. */}}
{{- $lists := dict }}
{{- range list "containers" "volumes" }}
  {{- $_ := set $lists . (concat (get $spec .) (get $w.pod . | default list)) }}
{{- end -}}
metadata:
  labels:
    {{- merge (include "payonce.labels" (list $root $w.name) | fromYaml) ($w.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
spec:
  {{- mergeOverwrite $spec $w.pod $lists | toYaml | nindent 2 }}
{{- end }}

{{- define "payonce.podSpec" -}}
{{- $root := first . }}
{{- $w := index . 1 }}
{{- $serves := last . }}
{{- $mounted := include "payonce.mounted" $w | fromJsonArray -}}
serviceAccountName: {{ $root.Values.serviceAccount.name | default (printf "%s-%s" $root.Release.Name (eq $w.path "jobs.setup" | ternary "setup" "pods")) | quote }}
# Kubernetes would give each Service variables such as PAYONCE_ORDER_PORT, among those of the flags.
enableServiceLinks: false
{{- if $serves }}
# These are preferences, so that a small cluster can still place every pod.
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "payonce.labels" (list $root $w.name) | nindent 8 }}
  {{- end }}
{{- else }}
restartPolicy: Never
{{- end }}
containers:
  - name: {{ $w.name }}
    image: {{ $root.Values.image | quote }}
    args: {{ toJson $w.args }}
    env:
      {{- range $flag, $value := $w.settings }}
      - name: {{ include "payonce.variable" $flag }}
        {{- /* Through JSON, because Helm would write 1000000 as 1e+06. */}}
        value: {{ kindIs "float64" $value | ternary (toJson $value) (join "," $value) | quote }}
      {{- end }}
      {{- range $flag, $service := $w.links }}
      {{- if and (hasKey $root.Values.services $service) (not (hasKey $w.settings $flag)) }}
      {{- if (include "payonce.workload" (list $root "services" $service) | fromJson).enabled }}
      - name: {{ include "payonce.variable" $flag }}
        value: http://{{ $root.Release.Name }}-{{ $service }}:8080
      {{- end }}
      {{- end }}
      {{- end }}
      {{- range $mounted }}
      - name: {{ (index $w.secrets .).variable | default (include "payonce.variable" (print . "-file")) | quote }}
        value: /secrets/{{ . }}
      {{- end }}
      {{- range $name, $value := $w.env }}
      - name: {{ quote $name }}
        value: {{ quote $value }}
      {{- end }}
      {{- if $serves }}
      - name: PAYONCE_LISTEN
        value: ":8080"
    ports:
      - {name: http, containerPort: 8080}
    startupProbe:
      httpGet: {path: /healthz, port: http}
      periodSeconds: 2
      timeoutSeconds: 2
      failureThreshold: 150 # the audit migrates its tables before it listens
    # Never /readyz: a service waits out every outage, and could not start again during one.
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: {{ $w.readiness }}, port: http}
      periodSeconds: 5
      timeoutSeconds: 4 # /readyz takes up to 2
    lifecycle:
      preStop:
        sleep: {seconds: 5} # requests keep coming until every node knows that the pod is ending
      {{- end }}
    resources: {{ toJson $w.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: secrets, mountPath: /secrets, readOnly: true}
volumes:
  - name: secrets
    projected:
      defaultMode: 288 # 0440
      sources:
        {{- range $mounted }}
        {{- $secret := index $w.secrets . }}
        - secret:
            name: {{ quote $secret.name }}
            items: [{key: {{ $secret.key | default . | quote }}, path: {{ quote . }}}]
        {{- end }}
{{- end }}
