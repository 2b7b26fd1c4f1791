"""The agent's end of its programs' channels, and what it keeps of all that they say."""
