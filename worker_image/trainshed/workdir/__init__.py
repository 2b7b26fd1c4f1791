"""The working directory, which belongs to the run: see docs/concepts/working-directory.md.

`placement` decides how it is kept, and the agent's `keeper` then drives one of three ways:

- `shared`: on mounted storage, it is the run's own directory, and nothing is copied;
- `mirror`: it is in the pod, whose changes go to storage and come back in later attempts;
- `unkept`: there is no storage, and all that can be done is to say what will be lost.
"""
