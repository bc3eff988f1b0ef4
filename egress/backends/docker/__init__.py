"""All that is Docker's: images, networks and containers."""
