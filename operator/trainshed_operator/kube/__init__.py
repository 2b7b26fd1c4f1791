"""The adapters to Kubernetes.

Events come in through `watch`, and fill the `cache`. While the operator is the `leader`, each job
has a `reconcile` loop, whose writes go out through `api`.
"""
