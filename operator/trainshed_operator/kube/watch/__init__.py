"""Keeps the caches up to date."""
