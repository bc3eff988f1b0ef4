"""What a request asks for: one body format a file, each a `BodyCheck`."""
