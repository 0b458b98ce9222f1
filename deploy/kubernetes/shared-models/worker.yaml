apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      volumes:
        - name: models
          emptyDir: null
          persistentVolumeClaim: {claimName: models}
