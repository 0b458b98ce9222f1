# The queue. It writes nothing to disk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  strategy: {type: Recreate}  # Two at once would split the fleet.
  selector:
    matchLabels: {app: gramway-redis}
  template:
    metadata:
      labels: {app: gramway-redis}
    spec:
      containers:
        - name: redis
          image: redis:8.2-alpine
          args: [
            redis-server, --requirepass, $(REDISCLI_AUTH), --save, "",
            # Each gateway's --max-queue-bytes (512 MiB), and as much again for events.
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
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: gramway-redis}
  ports: [{name: redis, port: 6379}]
