"""What the package ecosystems share, and one folder for each of them."""
