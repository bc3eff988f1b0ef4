"""Reports the traffic that goes round the gateway, and makes it fail at once."""
