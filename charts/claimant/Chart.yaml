apiVersion: v2
name: claimant
description: Gives Kubernetes pods their DRA devices, whoever schedules them
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.31.0-0"
keywords: [dra, gpu, scheduler]
