"""How an image's pull shows in a pod's observation."""

PULLING = "is pulling its image"  # its `activity`
# What it is `stuck_on`.
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable")
