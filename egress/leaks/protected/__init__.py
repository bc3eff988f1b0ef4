"""Turns the entries of `protect` into what the scanner looks for."""
