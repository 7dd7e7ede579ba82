{{/*
A workload is a service or a job. This gives one's values, laid over those that all share, as JSON.
It takes (list $ "services" "order").
*/}}
{{- define "payonce.workload" -}}
{{- $values := (first .).Values }}
{{- $shared := merge (deepCopy $values.defaults) (deepCopy (pick $values "settings" "secrets")) }}
{{- $own := deepCopy (index $values (index . 1) (last .)) }}
{{- /* An own secret replaces the shared one whole, or it would take over that one's key. */}}
{{- range $name, $_ := $own.secrets }}{{ $_ = unset ($shared.secrets | default dict) $name }}{{ end }}
{{- mergeOverwrite $shared $own (dict "name" (last .) "path" (join "." (rest .))) | toJson }}
{{- end }}

{{/* The names of the secrets that a workload mounts, as a JSON list. */}}
{{- define "payonce.mounted" -}}
{{- $pattern := printf "^(second-)?(%s)$" (join "|" .mounts | replace "*" ".*") }}
{{- $names := list }}
{{- range $name, $_ := .secrets }}
  {{- if regexMatch $pattern $name }}{{ $names = append $names $name }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The variable of a flag. */}}
{{- define "payonce.variable" -}}
PAYONCE_{{ upper . | replace "-" "_" }}
{{- end }}

{{/* The labels that select a workload's pods. It takes (list $ "order"). */}}
{{- define "payonce.labels" -}}
app.kubernetes.io/name: payonce
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name and labels of a workload's objects. It takes (list $ "order"). */}}
{{- define "payonce.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "payonce.labels" . | nindent 2 }}
{{- end }}
