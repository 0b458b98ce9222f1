apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 1  # A gateway refuses a model that has no worker, so nothing would wake one.
  maxReplicaCount: 8  # No more than you have GPUs: pods that can't be placed hold up an update.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # An empty queue says only that there are enough workers, so they go one at a time.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: metrics-api
      authenticationRef: {name: gramway}
      metadata:
        url: http://gramway.gramway.svc:8000/v1/status  # The service, in its namespace.
        valueLocation: waiting.default
        targetValue: "2"  # Waiting jobs for each worker.
        authMode: bearer
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: gramway
spec:
  secretTargetRef: [{parameter: token, name: gramway, key: GRAMWAY_API_KEY}]
