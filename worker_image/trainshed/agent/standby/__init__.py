"""Keeps a standby for each of the pod's workers: see `trainshed.standby`."""
