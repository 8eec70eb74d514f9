# A pretrained network, and the original data's features. Those of the cases are here only while a round runs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: deferral-learn-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
