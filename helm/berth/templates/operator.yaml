{{- $operator := .Values.operator }}
{{- $labels := include "berth.labels" (list . "berth") }}
{{- $selector := include "berth.selector" (list . "berth") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # The settings are read once, at the start.
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- with $operator.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: berth
      {{- include "berth.placement" (list . $operator) | nindent 6 }}
      # Unlike anti-affinity, this lets replicas share a node when no other is open to them.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      securityContext: {{- toYaml $operator.podSecurityContext | nindent 8 }}
      containers:
        - name: berth
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            - --config=/etc/berth/config.yaml
            - --evictions={{ $operator.evictions }}
            - --log-format={{ $operator.logFormat }}
            - --metrics-host=0.0.0.0
            {{- if .Values.admission.enabled }}
            - --webhook-host=0.0.0.0
            - --webhook-secret=berth-webhook
            - --webhook-service=berth
            - --webhook-configuration=berth
            {{- end }}
            {{- with $operator.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: admission, containerPort: 9443}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      # No emptyDir: `kubectl drain` refuses a pod that has one.
      volumes:
        - {name: config, configMap: {name: berth}}
---
apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    - {name: admission, port: 9443, targetPort: admission}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
