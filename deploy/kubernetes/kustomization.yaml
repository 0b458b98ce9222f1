# Edit this file for your cluster. docs/reference/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gramway
resources: [base]

components:
  - gpu   # Needs NVIDIA's device plugin. Without this, the workers run on CPUs.
  - keda  # Needs KEDA. Without this, there is one worker.
  # - shared-models  # Needs storage that is ReadWriteMany. It shortens every update.
  # - prometheus  # Needs the Prometheus operator.

# Where you pushed the images.
images:
  - {name: gramway-gateway, newName: gramway-gateway, newTag: latest}
  - {name: gramway-worker-cpu, newName: gramway-worker-cpu, newTag: latest}
  - {name: gramway-worker-cuda, newName: gramway-worker-cuda, newTag: latest}

# Any GRAMWAY_* and OTEL_* variables. A change here rolls the pods.
# To change the model, first run: kubectl -n gramway delete deployment worker
configMapGenerator:
  - name: gramway
    behavior: merge
    literals:
      - GRAMWAY_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      # Batches need one place for files that all gateways share.
      # - GRAMWAY_FILES=s3://bucket/prefix
