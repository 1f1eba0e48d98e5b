"""Detection and redaction of credentials and payment card numbers."""
