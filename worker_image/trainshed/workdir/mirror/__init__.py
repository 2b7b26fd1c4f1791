"""A working directory in the pod, whose changes go to storage and come back in later attempts."""
