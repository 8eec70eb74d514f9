# A pretrained network, and the original data's features.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: deferral-learn-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
