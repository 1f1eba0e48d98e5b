"""Access to the cluster: settings, clients, topics and record batches."""
