"""What all of the operator's I/O needs: a clock, tasks, logs and metrics."""
