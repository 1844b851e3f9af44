{{- if and .Values.keys.enabled (not .Values.keys.existingSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "mserve.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mserve.metadata" . | nindent 2 }}
data:
  {{- range list "inference" "management" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
