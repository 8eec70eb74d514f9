apiVersion: apps/v1
kind: Deployment
metadata:
  name: deferral
spec:
  # The autoscaler sets `replicas`. Given here, it would be reset by every apply.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/component: service
  template:
    metadata:
      labels:
        app.kubernetes.io/component: service
    spec:
      # More than the stop delay and the drain together. The drain grows with an expert's timeout.
      terminationGracePeriodSeconds: 90
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: service
      containers:
        - name: service
          image: registry.example.com/deferral:0.2.0-cpu
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: deferral}
            - secretRef: {name: deferral}
          env:
            # Named as well, so that a Secret without it stops the pod rather than leaves it on SQLite.
            - name: DEFERRAL_DATABASE
              valueFrom:
                secretKeyRef: {name: deferral, key: DEFERRAL_DATABASE}
          resources:
            # The number of workers follows the CPU limit. With no limit, it would follow the node.
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          # Not /readyz: restarting every replica would not bring the database back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: deferral-models}
        # The workers share their counters through files here.
        - name: tmp
          emptyDir: {}
