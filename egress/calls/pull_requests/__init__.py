"""`pull_requests: true`: opening and updating pull requests from an entry's `push` branches."""
