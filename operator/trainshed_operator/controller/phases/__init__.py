"""The rules for each phase. Only these change a job's phase."""
