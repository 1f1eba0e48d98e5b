apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml

labels:
  - pairs:
      app.kubernetes.io/name: streamsns
    includeSelectors: true

# No image is published. Name the one that you built and pushed.
images:
  - name: streamsns
    newName: registry.example.com/streamsns
    newTag: 0.3.0

# Its name carries a hash of the file, so a change of settings replaces the pods.
configMapGenerator:
  - name: streamsns
    files:
      - streamsns.toml

# With the Prometheus Operator:
# components:
#   - prometheus-operator
