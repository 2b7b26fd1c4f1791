"""The parts of the status that are read off a finished step. No rule depends on them."""
