"""How each rank's files of a checkpoint get to storage."""
