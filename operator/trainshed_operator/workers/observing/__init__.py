"""From pods and nodes, as the API server shows them, to what the controller is told."""
