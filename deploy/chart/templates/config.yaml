{{- if not .Values.cloudConfig.existingSecret }}
{{- $empty := ternary "[global]\n" "[global]\ntoken-url = nil\n" (empty .Values.workloadIdentity.gce.provider) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "ballast.metadata" (list . "-cloud-config") | nindent 2 }}
data:
  {{ quote .Values.cloudConfig.key }}: {{ .Values.cloudConfig.content | default $empty | b64enc }}
{{- end }}
{{- if .Values.workloadIdentity.gce.provider }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ballast.metadata" (list . "-identity") | nindent 2 }}
data:
  credentials.json: {{ include "ballast.googleCredentials" . | quote }}
{{- end }}
