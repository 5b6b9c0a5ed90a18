# Serves the guard on port 10250, which a private GKE cluster's firewall opens to the control plane.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: "--guard-listen=$(BIND_ADDRESS):10250"}
      - {op: replace, path: /spec/template/spec/containers/0/ports/1/containerPort, value: 10250}
