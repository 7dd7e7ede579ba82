{{- $setup := include "payonce.workload" (list . "jobs" "setup") | fromJson }}
{{- if $setup.enabled }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "payonce.metadata" (list . "setup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded # one that failed stays, for its log
spec:
  backoffLimit: 3
  template:
    {{- include "payonce.pod" (list . (merge $setup (dict "args" (list "setup")))) | nindent 4 }}
{{- end }}

{{- $doctor := include "payonce.workload" (list . "jobs" "doctor") | fromJson }}
{{- if $doctor.enabled }}
{{- $pod := include "payonce.pod" (list . (merge $doctor (dict "args" (list "doctor")))) | fromYaml }}
{{- $hook := dict "annotations" (dict "helm.sh/hook" "test") }}
---
# A bare pod, because `helm test --logs` cannot show a Job's.
apiVersion: v1
kind: Pod
metadata:
  {{- merge (include "payonce.metadata" (list . "doctor") | fromYaml) $hook $pod.metadata | toYaml | nindent 2 }}
spec:
  {{- toYaml $pod.spec | nindent 2 }}
{{- end }}

{{- $prune := include "payonce.workload" (list . "jobs" "prune") | fromJson }}
{{- if $prune.enabled }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "payonce.metadata" (list . "prune") | nindent 2 }}
spec:
  schedule: {{ quote $prune.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        {{- include "payonce.pod" (list . (merge $prune (dict "args" (list "prune" "--older-than" $prune.olderThan)))) | nindent 8 }}
{{- end }}
