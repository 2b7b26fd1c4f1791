"""What the workers say of their run: progress, files, what they resumed, and replica groups."""
