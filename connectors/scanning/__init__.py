"""The pipeline of `scan` and `demo`: scoring batches, evaluating labels, and writing the results."""
