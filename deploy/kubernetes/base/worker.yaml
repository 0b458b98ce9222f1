apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  progressDeadlineSeconds: 3600
  strategy:  # An old worker stops only once a new one serves.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: gramway-worker}
  template:
    metadata:
      labels: {app: gramway-worker}
    spec:
      terminationGracePeriodSeconds: 340  # The drain, and time to write out prefixes and spans.
      shareProcessNamespace: true  # As process 1, it would ignore SIGTERM until it has loaded.
      containers:
        - name: worker
          image: gramway-worker-cpu
          ports: [{name: probes, containerPort: 8001}]
          envFrom: [{configMapRef: {name: gramway}}]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: gramway, key: REDIS_PASSWORD}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: gramway, key: HF_TOKEN, optional: true}
            - {name: GRAMWAY_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis"}
            # What is left then goes to another worker, which must have the same model.
            - {name: GRAMWAY_DRAIN_SECONDS, value: "300"}
            - name: GRAMWAY_THREADS  # Or it would take one for each of the node's cores.
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          startupProbe:  # The port opens once the model is downloaded and loaded.
            httpGet: {path: /health, port: probes}
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /health, port: probes}
            timeoutSeconds: 15
            periodSeconds: 20
          readinessProbe:
            httpGet: {path: /ready, port: probes}
            timeoutSeconds: 15
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts: [{name: models, mountPath: /models}]
      volumes:
        - name: models  # Each pod downloads its own. The shared-models component changes that.
          emptyDir: {}
