{{- $name := include "ballast.name" . }}
{{- $monitoring := ternary dict .Values.monitoring .Values.dryRun }}
{{- $metadata := include "ballast.metadata" (list . "") | fromYaml }}
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}

{{- if $monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ballast.metadata" (list . "") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "ballast.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ include "ballast.port" . }}
      targetPort: https
---
# The daemon's certificate cannot be verified, so the scrape carries a token
# that can read metrics and nothing else, rather than Prometheus's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ballast.metadata" (list . "-metrics") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "ballast.metadata" (list . "-metrics") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $name }}-metrics
{{- include "ballast.grant" (dict "root" . "suffix" ":metrics" "rules" (include "ballast.rules.metrics" .) "account" (print $name "-metrics") "namespace" .Release.Namespace) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ $monitoring.interval }}
      authorization:
        credentials:
          name: {{ $name }}-metrics
          key: token
      tlsConfig:
        insecureSkipVerify: true
{{- end }}

{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="ballast"` (printf "job=%q" $name) | trim | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "name" (print $name "-dashboard")) $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  ballast.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
