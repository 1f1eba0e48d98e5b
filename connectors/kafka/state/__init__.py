"""Recovery state: snapshots in the state topic, and committed offsets."""
