"""Batch reference implementations in float64 NumPy. They import nothing from the product."""
