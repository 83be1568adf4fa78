{{/* The audience of the token that the cloud accepts, or nothing. */}}
{{- define "ballast.audience" -}}
{{- with .Values.workloadIdentity -}}
{{- if .aws.roleARN -}}
sts.amazonaws.com
{{- else if .gce.provider -}}
https://iam.googleapis.com/{{ .gce.provider }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "ballast.identityEnv" -}}
{{- with .Values.workloadIdentity -}}
{{- if .aws.roleARN -}}
- name: AWS_ROLE_ARN
  value: {{ quote .aws.roleARN }}
- name: AWS_WEB_IDENTITY_TOKEN_FILE
  value: /var/run/secrets/ballast/token
{{- else if .gce.provider -}}
- name: GOOGLE_APPLICATION_CREDENTIALS
  value: /var/run/secrets/ballast/credentials.json
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Tells Google's SDK where the token is and how to exchange it. It holds no secret. */}}
{{- define "ballast.googleCredentials" -}}
{{- with .Values.workloadIdentity.gce -}}
{{- $file := dict
  "type" "external_account"
  "audience" (printf "//iam.googleapis.com/%s" .provider)
  "subject_token_type" "urn:ietf:params:oauth:token-type:jwt"
  "token_url" "https://sts.googleapis.com/v1/token"
  "credential_source" (dict "file" "/var/run/secrets/ballast/token") -}}
{{- with .serviceAccount -}}
{{- $_ := set $file "service_account_impersonation_url" (printf "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/%s:generateAccessToken" .) -}}
{{- end -}}
{{- toJson $file -}}
{{- end -}}
{{- end -}}
