{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mserve.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ .Values.loadTimeoutSeconds }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "mserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "mserve.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "mserve.properties" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "mserve.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key := list "serviceAccountName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: mserve
          image: "{{ required "Set image.repository to where you pushed the image." .Values.image.repository }}:{{ toJson .Values.image.tag | trimAll "\"" }}"
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 8082}
          env:
            {{- if .Values.keys.enabled }}
            {{- range list "inference" "management" }}
            - name: MSERVE_{{ upper . }}_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "mserve.secretName" $ | quote }}, key: {{ . }}}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The server is live before its models load, so a slow model is never killed for it.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ .Values.drain.delaySeconds | quote }}]
          resources: {{ toJson $resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/mserve, readOnly: true}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true, subPath: {{ .Values.models.subPath | quote }}}
            {{- end }}
            - {name: home, mountPath: /home/mserve}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: {{ include "mserve.name" . }}}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
