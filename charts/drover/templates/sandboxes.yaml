{{- with .Values.sandboxes }}
{{- if .enabled }}
{{- $labels := toJson (dict "app.kubernetes.io/name" "drover-sandboxes") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: drover-sandboxes, namespace: {{ quote $.Release.Namespace }}, labels: {{ $labels }}}
spec:
  selector: {matchLabels: {{ $labels }}}
  # A Pod's end is that of its microVMs, so an upgrade replaces none by itself.
  updateStrategy: {type: OnDelete}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: drover-sandboxes
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      priorityClassName: {{ quote $.Values.priorityClassName }}
      containers:
        - name: node
          image: {{ default (printf "%s-sandboxes:%s" $.Values.image.repository (default $.Chart.AppVersion $.Values.image.tag)) .image | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - sandbox
            - serve
            - --node-name=$(NODE_NAME)
            - --advertise=$(POD_IP)
            - --memory-mib={{ int64 .memoryMiB }}
            - --data-dir=/var/lib/drover/data
            - --log-format={{ $.Values.log.format }}
            - --log-level={{ $.Values.log.level }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range $.Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: https, containerPort: 9444}, {name: router, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: router}, periodSeconds: 2}
          # This is for /dev/kvm. Each monitor gives it up before its guest runs.
          securityContext: {privileged: true, runAsUser: 0}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{name: data, mountPath: /var/lib/drover}]
      volumes: [{name: data, hostPath: {path: {{ quote .hostPath }}, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Service
metadata: {name: drover-sandbox-router, namespace: {{ quote $.Release.Namespace }}}
spec:
  selector: {{ $labels }}
  ports: [{name: http, port: 8080, targetPort: router}]
{{- end }}
{{- end }}
