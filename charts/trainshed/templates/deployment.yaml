apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trainshed.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trainshed.labels" . | nindent 4 }}
spec:
  replicas: {{ int64 .Values.replicas }}
  # The leader goes only once a new pod stands by with a warm cache.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "trainshed.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "trainshed.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "trainshed.name" . }}
      enableServiceLinks: false
      {{- range $field := list "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "trainshed.selectorLabels" . | nindent 14 }}
          # Or an upgrade would place the new pods by where the old ones are.
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "trainshed.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ include "trainshed.flag" (list "worker-image" (include "trainshed.image" (list .Values.workerImage .Chart))) }}
            - {{ include "trainshed.flag" (list "gpu-resource" .Values.gpuResource) }}
            - {{ include "trainshed.flag" (list "accelerators" (.Values.accelerators | default dict | toJson)) }}
            - {{ include "trainshed.flag" (list "gang-schedulers" (.Values.gangSchedulers | default dict | toJson)) }}
            - {{ include "trainshed.flag" (list "start-timeout" (int64 .Values.startTimeoutSeconds)) }}
            - {{ include "trainshed.flag" (list "port" (int64 .Values.port)) }}
            - {{ include "trainshed.flag" (list "log-level" .Values.logLevel) }}
            - {{ include "trainshed.flag" (list "log-format" .Values.logFormat) }}
            {{- range .Values.namespaces }}
            - {{ include "trainshed.flag" (list "namespace" .) }}
            {{- end }}
            {{- range $flag, $value := dict "gpu-device-class" .Values.gpuDeviceClass "cpu-per-gpu" .Values.cpuPerGpu "memory-per-gpu" .Values.memoryPerGpu }}
            {{- if and (not (kindIs "invalid" $value)) (toString $value) }}
            - {{ include "trainshed.flag" (list $flag $value) }}
            {{- end }}
            {{- end }}
            {{- with .Values.schedulerName }}
            - {{ include "trainshed.flag" (list "scheduler-name" .) }}
            {{- end }}
            {{- with .Values.podDefaults }}
            - {{ include "trainshed.flag" (list "pod-defaults" (toJson .)) }}
            {{- end }}
            {{- with .Values.defaultStorage }}
            {{- include "trainshed.checkDefaultStorage" $.Values }}
            - {{ include "trainshed.flag" (list "default-storage" .) }}
            {{- end }}
            {{- range .Values.callbacks }}
            - {{ include "trainshed.flag" (list "callback" .) }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Its name in the Lease.
            - name: POD_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # It outlives the container, so a restarted one can tell that its predecessor is dead.
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
