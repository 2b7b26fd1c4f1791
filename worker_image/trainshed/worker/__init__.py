"""The worker's process: how it starts, runs the user's program and answers its agent."""
