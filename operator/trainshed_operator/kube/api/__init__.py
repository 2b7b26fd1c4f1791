"""Calls on the API server."""
