"""What every rule works with: the observation, the worker group, and the draft of the status."""
