"""Turns options into a job's spec. Pure."""
