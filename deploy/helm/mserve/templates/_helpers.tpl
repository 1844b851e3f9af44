{{- define "mserve.name" -}}
{{- ternary .Release.Name (printf "%s-mserve" .Release.Name) (contains "mserve" .Release.Name) -}}
{{- end }}

{{- define "mserve.selector" -}}
app.kubernetes.io/name: mserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mserve.metadata" -}}
name: {{ include "mserve.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "mserve.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "mserve.secretName" -}}
{{- .Values.keys.existingSecret | default (include "mserve.name" .) -}}
{{- end }}

{{/* Management stays on loopback, since a change through the Service would reach only one pod. */}}
{{- define "mserve.properties" -}}
{{- $own := dict
  "inference_address" "http://0.0.0.0:8080"
  "metrics_address" "http://0.0.0.0:8082"
  "grpc_inference_address" "0.0.0.0"
  "grpc_inference_port" 7070
  "model_store" "/models"
  "load_models" (join "," .Values.models.load)
  "shutdown_timeout" .Values.drain.timeoutSeconds
  "disable_token_authorization" (not .Values.keys.enabled)
}}
{{- range $key, $_ := .Values.config }}
  {{- if or (hasKey $own $key) (has $key (list "inference_key" "management_key" "api_key")) }}
    {{- fail (printf "config.%s is the chart's to set. Use models, drain and keys instead." $key) }}
  {{- end }}
{{- end }}
{{- if and (not .Values.models.volume) (has "all" .Values.models.load) }}
  {{- fail "There are no models. Set models.volume, or list URLs or hf://NAME in models.load." }}
{{- end }}
{{- range $key, $value := merge $own .Values.config }}
{{- /* JSON also keeps a large number from being written as 1e+08. */}}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
{{ $key }}={{ $text | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{- end }}
{{- end }}
