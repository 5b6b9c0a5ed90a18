# Places pods, checks Bindings and defers pinned pods, in namespaces with the label claimant/mode or
# claimant/defer-pinned. After you remove this or switch to another variant, run `claimant release`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/pod-webhooks
