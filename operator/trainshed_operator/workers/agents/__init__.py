"""The connections to the agents, and the checks on all that they say."""
