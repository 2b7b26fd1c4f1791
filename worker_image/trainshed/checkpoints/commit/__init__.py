"""The committer's side of a run directory: its state, its journal and Ray's snapshot."""
