"""The consumer-group worker."""
