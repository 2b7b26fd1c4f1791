"""The program's working directory, which belongs to its run.

`placement` chooses a mode, and the agent's `files.manager` then drives that mode's `strategy`:

- `shared`: on a mounted filesystem, it is the run's own directory, and nothing is copied;
- `mirror`: it is in the pod, whose changes go to storage and come back in later attempts;
- `ephemeral`: there is no storage, and all that can be done is to say what will be lost.

The last two also `exchange` copies with other pods.
"""
