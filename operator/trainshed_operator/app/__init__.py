"""The process: its flags, its start, its endpoints, and what it does while it leads."""
