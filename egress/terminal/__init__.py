"""What the person at the terminal sees of a run: the live feed, questions, and the diff."""
