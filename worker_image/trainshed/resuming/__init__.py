"""What the adapters to Transformers and Lightning share: which checkpoint a training call resumes
from, and the step at which a drain stops it. Nothing here knows a framework."""
