"""What all of the operator's I/O needs: a clock, tasks, rate limits, logs and metrics."""
