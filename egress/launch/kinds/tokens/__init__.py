"""Getting tokens from a server, for the kinds of credential that Egress renews itself."""
