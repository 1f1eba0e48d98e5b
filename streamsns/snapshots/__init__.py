"""The snapshot container, the stored names of all state, and migrations from older formats."""
