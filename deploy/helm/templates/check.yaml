{{- /* Makes no object. It names everything that is wrong with the values, in one error. */}}
{{- $problems := list }}
{{- if not (regexMatch ":[^/]+$" .Values.image) }}
  {{- $problems = append $problems "set image, with its tag or digest" }}
{{- end }}
{{- $used := list }}
{{- range $kind := list "services" "jobs" }}
{{- range $name, $own := index $.Values $kind }}
  {{- $w := include "payonce.workload" (list $ $kind $name) | fromJson }}
  {{- $mounted := include "payonce.mounted" $w | fromJsonArray }}
  {{- $used = concat $used $mounted }}
  {{- if $w.enabled }}
    {{- range $flag, $value := $w.settings }}
      {{- $at := hasKey ($own.settings | default dict) $flag | ternary (print $w.path ".settings." $flag) (print "settings." $flag) }}
      {{- if not (regexMatch "^[a-z][a-z0-9-]*$" $flag) }}
        {{- $problems = append $problems (print $at " is not a flag's name: write it like topic-prefix") }}
      {{- else if regexMatch "(^|-)(database|key|password|secret|token)$" $flag }}
        {{- $problems = append $problems (print $at " is a secret: put it in a Secret, and name that in secrets." $flag) }}
      {{- else if eq $flag "listen" }}
        {{- $problems = append $problems (print "remove " $at ": every service listens on port 8080") }}
      {{- else if not (join "" $value | trim) }}
        {{- $problems = append $problems (print "set " $at) }}
      {{- end }}
    {{- end }}
    {{- range $w.mounts }}
      {{- if not (or (hasSuffix "*" .) (has . $mounted)) }}
        {{- $problems = append $problems (print "set secrets." . ".name to the Secret that holds it") }}
      {{- end }}
    {{- end }}
    {{- range $secret, $_ := $own.secrets }}
      {{- if not (has $secret $mounted) }}
        {{- $problems = append $problems (print $w.path ".secrets." $secret " is not in " $w.path ".mounts") }}
      {{- end }}
    {{- end }}
    {{- range $variable, $_ := $w.env }}
      {{- if hasPrefix "PAYONCE_" $variable }}
        {{- $problems = append $problems (print "move " $variable " from env to settings or secrets") }}
      {{- end }}
    {{- end }}
    {{- if and (eq $w.path "jobs.prune") (not (regexMatch "^([3-9][0-9]|[1-9][0-9]{2,3})d$" $w.olderThan)) }}
      {{- $problems = append $problems "set jobs.prune.olderThan to 30 days or more, such as 400d" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- range $secret, $_ := .Values.secrets }}
  {{- if hasSuffix "-file" $secret }}
    {{- $problems = append $problems (print "write secrets." $secret " without -file") }}
  {{- else if not (has $secret $used) }}
    {{- $problems = append $problems (print "no pod mounts secrets." $secret ": check its name") }}
  {{- end }}
{{- end }}
{{- if $problems }}
  {{- fail (print "the values need changes:\n- " (uniq $problems | join "\n- ")) }}
{{- end }}
