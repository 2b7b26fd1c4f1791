apiVersion: v2
name: trainshed
description: A Kubernetes operator for distributed training
type: application
# 1.29 overestimates the cost of the TrainJob's rules. The -0 lets in versions such as 1.30.4-gke.1.
kubeVersion: ">=1.30.0-0"
version: 0.1.0
appVersion: 0.1.0
