"""The pod's files: where each attempt gets them from, and how they reach storage."""
