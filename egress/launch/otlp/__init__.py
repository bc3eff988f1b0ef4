"""`audit.otlp`: a run's log, sent to a collector from the host. No request ever waits for it."""
