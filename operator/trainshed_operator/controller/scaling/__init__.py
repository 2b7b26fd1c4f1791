"""How many pods a job has and which: slots, spares, resizes, and yielding to other jobs."""
