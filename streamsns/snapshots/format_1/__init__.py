"""Migration of format 1 (release 0.1.0) detectors: a new model is trained on records sampled from the old."""
