"""The API server, reached through the `kubernetes` package, with its failures put in one line."""
