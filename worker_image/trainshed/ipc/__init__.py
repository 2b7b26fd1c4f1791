"""What a worker and its agent say to each other, and the worker's end of their channel."""
