"""Which of a directory's loops this one is, although a restart may skip some."""
