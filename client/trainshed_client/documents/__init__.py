"""Reads YAML and JSON as kubectl does, with the line of every field, and writes YAML for it."""
