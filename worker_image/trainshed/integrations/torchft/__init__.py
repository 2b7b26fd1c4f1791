"""Fits torchft to pods, and runs its lighthouse."""
