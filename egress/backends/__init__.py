"""The platforms that a sandbox can run on, one folder each."""
