"""mitmproxy's protocol layers, repaired. Only this package touches its private parts."""
