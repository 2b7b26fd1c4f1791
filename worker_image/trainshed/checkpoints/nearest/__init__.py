"""Reading a checkpoint from the nearest copy of each file, and checking what is read."""
