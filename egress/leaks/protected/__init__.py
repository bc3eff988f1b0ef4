"""The entries of `protect`: what to look for in each, and finding their lines and rows."""
