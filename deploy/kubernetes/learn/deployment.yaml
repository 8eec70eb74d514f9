# A replica that takes no traffic. In a serving pod, a refit would count against the same CPU and memory limits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deferral-learn
spec:
  replicas: 1
  # Only one node can mount its cache.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      terminationGracePeriodSeconds: 90
      containers:
        - name: learn
          image: registry.example.com/deferral:0.2.0-train
          # If the model was first fitted on data of your own, mount that at the same path.
          command: [deferral, serve, --learn, --workers, "1"]
          envFrom:
            - configMapRef: {name: deferral}
            - secretRef: {name: deferral}
          env:
            - name: DEFERRAL_DATABASE
              valueFrom:
                secretKeyRef: {name: deferral, key: DEFERRAL_DATABASE}
          resources:
            requests: {cpu: "1", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: deferral-models}
        - name: cache
          persistentVolumeClaim: {claimName: deferral-learn-cache}
        # A round's export of the cases.
        - name: tmp
          emptyDir: {}
