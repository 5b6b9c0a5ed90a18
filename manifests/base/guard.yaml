apiVersion: v1
kind: Service
metadata:
  name: claimant
  namespace: claimant-system
spec:
  selector: {app.kubernetes.io/name: claimant}
  ports:
    - {name: guard, port: 443, targetPort: guard}
---
# The webhooks have no rules, so an install that never starts blocks nothing. The leader adds the rules
# once the API server reaches it, and sets every field that is left out here. `url: null` clears
# what a replica with --guard-url has registered, since a webhook cannot have both a URL and a Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: claimant
  annotations:
    # Keeps AKS from exempting namespaces.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: allocation.guard.claimant
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443}
      url: null
  - name: reservation.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443}
      url: null
  - name: own-allocation.guard.claimant
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443}
      url: null
  - name: probe.guard.claimant
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443}
      url: null
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: claimant
  annotations:
    # Keeps AKS from exempting namespaces.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: name.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443, path: /guard/name}
      url: null
