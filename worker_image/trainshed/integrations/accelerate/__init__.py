"""Fits Accelerate and its launcher to a job."""
