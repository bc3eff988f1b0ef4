"""Programs that run in our own containers. They use the standard library alone."""
