apiVersion: v2
name: trainshed
description: A Kubernetes operator for distributed training
type: application
# The CRDs' rules use CEL's optional values. The -0 lets in the clouds' versions, such as 1.29.4-gke.1.
kubeVersion: ">=1.29.0-0"
version: 0.1.0
appVersion: 0.1.0
