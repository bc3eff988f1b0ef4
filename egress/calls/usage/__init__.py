"""What calls to a model use: tokens, their cost, and the caps on both.

Nothing here does I/O. `egress/gateway/metering.py` puts it on a request's path.
"""
