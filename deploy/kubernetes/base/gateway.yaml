apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  progressDeadlineSeconds: 3600  # A new gateway waits for a worker.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: gramway-gateway}
  template:
    metadata:
      labels: {app: gramway-gateway}
    spec:
      terminationGracePeriodSeconds: 630  # The pause, the drain, and time to send spans.
      containers:
        - name: gateway
          image: gramway-gateway
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{configMapRef: {name: gramway}}]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: gramway, key: REDIS_PASSWORD}
            - name: GRAMWAY_API_KEY
              valueFrom:
                secretKeyRef: {name: gramway, key: GRAMWAY_API_KEY}
            - name: AWS_ACCESS_KEY_ID  # These two are for the bucket of GRAMWAY_FILES.
              valueFrom:
                secretKeyRef: {name: gramway, key: AWS_ACCESS_KEY_ID, optional: true}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: gramway, key: AWS_SECRET_ACCESS_KEY, optional: true}
            - {name: GRAMWAY_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis"}
            - {name: GRAMWAY_STORE, value: "redis://:$(REDIS_PASSWORD)@store"}
            # Streams are not handed between gateways, so keep this above your longest request.
            - {name: GRAMWAY_DRAIN_SECONDS, value: "600"}
            # While the only worker is replaced, requests wait so long for the new one.
            - {name: GRAMWAY_WORKER_WAIT, value: "1800"}
          lifecycle:
            preStop:  # SIGTERM closes the port, so the service must first stop sending to it.
              exec: {command: [sleep, "5"]}
          # A gateway holds requests only for a model that it has seen. So a new one gets no
          # traffic, and the old ones stay, until it has seen a worker.
          startupProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:  # Not /ready, which fails on all gateways at once. They can say why.
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 3Gi}  # Each of two decoders may take 1.2 GB for the largest image.
---
apiVersion: v1
kind: Service
metadata:
  name: gramway
spec:
  selector: {app: gramway-gateway}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: gramway-gateway}
