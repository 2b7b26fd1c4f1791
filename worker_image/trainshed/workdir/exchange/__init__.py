"""Copies of a directory's changes between pods, and a restart from the nearest of them.

Each pod keeps a `journal` of what it has changed, and its keeper pulls that over the `wire` onto
its `shelf`. At a restart all pods offer what they hold, `planning` merges it with what storage has,
and `restoring` makes each pod's directory what the plan says. `directory` ties these together.
"""
