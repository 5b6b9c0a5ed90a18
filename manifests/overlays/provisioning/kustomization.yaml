# The pod webhooks, and ProvisioningRequests for groups that need one domain. After you remove this or switch to
# another variant, run `claimant release`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../pod-webhooks
components:
  - ../../components/provisioning
