"""What the operator remembers of pods, nodes and the admission queue."""
