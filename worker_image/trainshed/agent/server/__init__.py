"""The agent's port: who may connect to it, and what an operator is told on it."""
