"""From a job and the administrator's settings to its pods, its ConfigMap and its Secret."""
