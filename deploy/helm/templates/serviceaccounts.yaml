{{- if not .Values.serviceAccount.name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "payonce.metadata" (list . "pods") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
# The setup hook runs before the account above exists. That one cannot be a hook too: Helm would
# replace it at each upgrade, which revokes the tokens of the running pods.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "payonce.metadata" (list . "setup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- with .Values.serviceAccount.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
