"""Finds known values and protected text in data that is already decoded."""
