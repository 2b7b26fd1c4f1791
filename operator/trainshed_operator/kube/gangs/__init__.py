"""The objects that queues and gang schedulers need for a job."""
