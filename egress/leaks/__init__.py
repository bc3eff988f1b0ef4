"""Finding secrets in what a workload sends, and bounding what cannot be recognised.

The gateway comes in by `inspector` alone. The host, which scans no traffic, also uses:

- `formats`, the table of token formats, and `tokens`, which searches plain text for them;
- `regexes.check_pattern`, for a policy's own patterns;
- `protected.entries`, to tell what of a protected file will be recognised;
- `budgets`, to replay a log.

The rest is private. `scanner` takes turns between `matching` and `decoding`; `head` and `stream`
feed it the parts of a request, and `verdict` makes findings and refusals of its hits.
"""
