"""Starts a worker: its command, its environment, and its fork or its fresh process."""
