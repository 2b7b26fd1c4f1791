"""Wrappers of torch's collectives.

A thread whose innermost frame is in a folder `torch/distributed` is taken to be in a collective.
That holds for these as for torch's own.
"""
