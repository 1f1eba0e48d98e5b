"""Removal of secrets from snapshots written by releases that recognised fewer kinds of them."""
