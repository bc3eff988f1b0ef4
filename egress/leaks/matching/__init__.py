"""Finds known values, whole or in pieces, in data that is already decoded."""
