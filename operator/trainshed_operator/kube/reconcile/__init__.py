"""Each job's reconcile loop."""
