"""A run's life, and what a workload may be given, on any back end."""
