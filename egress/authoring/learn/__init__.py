"""`egress learn`: a policy that covers what a run did."""
