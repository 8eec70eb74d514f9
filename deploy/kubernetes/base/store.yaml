apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: deferral-models
spec:
  # Replicas on several nodes read it while a Job writes. Add a storageClassName if the default class can't do that.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
