"""Whether a pod's workers make progress, and where they are when they do not."""
