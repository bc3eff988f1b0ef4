"""GraphQL: finding a request's documents, reading their operations, and deciding by root field."""
