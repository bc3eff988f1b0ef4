"""`egress replay`: a past run's attempts, decided again by another policy."""
