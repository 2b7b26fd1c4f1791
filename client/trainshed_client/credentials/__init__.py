"""Keeps credentials out of a TrainJob, which more people may read than may read Secrets."""
