"""What any gateway needs from its host: secrets, the clients' settings, and the pipe to it."""
