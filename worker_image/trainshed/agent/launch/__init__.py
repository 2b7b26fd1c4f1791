"""Starts a worker: its command, its environment, and its process."""
