"""Undoes the encodings and the compression in which a secret may be sent."""
