"""The Python API. Its public names are in `egress.__all__`."""
