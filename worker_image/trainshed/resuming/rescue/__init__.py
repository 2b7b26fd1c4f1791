"""Saves the last completed step after a failure, from a rank that holds the same model.

- `guard` marks the places in each step from which training could go on, and runs the rescue.
- `rewind` takes this rank back to a mark, since it has begun the next step.
- `history` is what each rank alone knew at its marks, and `ring` takes that to another node.

`resuming.rescues` knows the results on disk, and whether a restart may use one.
"""
