"""The agent's descendants as the kernel shows them: their output, signals and leftovers."""
