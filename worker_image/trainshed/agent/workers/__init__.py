"""The agent's side of a running worker: its programs, its drain and its end."""
