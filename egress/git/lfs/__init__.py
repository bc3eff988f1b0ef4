"""Git LFS on a listed repository."""
