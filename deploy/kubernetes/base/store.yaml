# Stored responses, and the records of files and batches.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels: {app: gramway-store}
  template:
    metadata:
      labels: {app: gramway-store}
    spec:
      containers:
        - name: redis
          image: redis:8.2-alpine
          args: [
            redis-server, --requirepass, $(REDISCLI_AUTH), --save, "", --appendonly, "yes",
            # Twice --max-store-bytes (1 GiB).
            --maxmemory, 2gb, --maxmemory-policy, noeviction,
          ]
          ports: [{name: redis, containerPort: 6379}]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: gramway, key: REDIS_PASSWORD}
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts: [{name: responses, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: responses}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector: {app: gramway-store}
  ports: [{name: redis, port: 6379}]
