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
# The webhooks have no rules, so an install that never starts blocks nothing.
# The leader adds the rules and the CA once it serves.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: claimant
webhooks:
  - name: allocation.guard.claimant
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443, path: /guard/allocation}
  - name: reservation.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443, path: /guard/reservation}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: claimant
webhooks:
  - name: name.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: claimant-system, port: 443, path: /guard/name}
