# Both variants. After you remove this or switch to another variant, run `claimant release`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../scheduler-api
components:
  - ../../components/pod-webhooks
