"""What every process of an attempt may use: its config, its ranks, and how it fails and ends."""
