"""Every patch of another library. `patches` installs them all, and imports no library."""
