"""What the adapters to training loops share: which checkpoint a call resumes from, its place in the
data, the step at which a drain stops it, and its rescue. Nothing here knows a framework."""
