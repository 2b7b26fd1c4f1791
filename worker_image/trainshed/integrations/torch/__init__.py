"""What a worker changes in PyTorch."""
