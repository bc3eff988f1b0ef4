"""What the person at the terminal sees of a run: its streams, the feed, questions, the diff."""
