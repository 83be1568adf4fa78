{{- if not .Values.cloudConfig.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "ballast.metadata" (list . "-cloud-config") | nindent 2 }}
data:
  {{ quote .Values.cloudConfig.key }}: {{ .Values.cloudConfig.content | default "[global]\n" | b64enc }}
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
