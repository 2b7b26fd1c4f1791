"""The collective server in rank 0's agent, and the other pods' links to it."""
