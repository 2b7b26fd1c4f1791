"""What the administrator decides about GPU workers. A job keeps what it started with."""

from trainshed_operator.api.model import Model


class GpuDefaults(Model):
    cpu: str
    """The cores requested for each GPU."""
    memory: str
    """The memory requested for each GPU."""
    device_class: str | None = None
    """The DeviceClass that serves useGpu in place of a resource."""
