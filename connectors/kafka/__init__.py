"""The Kafka worker and the commands that talk to a cluster."""
