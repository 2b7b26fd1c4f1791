"""Checks a namespace with its user's rights.

`examining` gathers the `facts`, by `reading` the cluster and by `probing` it with small jobs.
`judging` turns them into `findings`, with no I/O.
"""
