"""Finds known values, token formats and protected text in data that is already decoded."""
