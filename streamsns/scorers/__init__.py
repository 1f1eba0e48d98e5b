"""The per-event scorers, their calibration and their combination."""
