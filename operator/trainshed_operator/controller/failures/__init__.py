"""What a failure was, which budget pays for it, and which nodes to keep off afterwards."""
