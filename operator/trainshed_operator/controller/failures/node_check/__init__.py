"""From what the pods have measured to the next round's pairs, and to a verdict and its outcome."""
