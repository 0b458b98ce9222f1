apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteMany]  # Where all workers run on one node, ReadWriteOnce will do.
  resources:
    requests: {storage: 100Gi}  # For the old model and the new one, and for converting that.
