"""Private infrastructure for compiled kernels: JIT options, SIMD, state schemas and the hash table.

No other package uses numba's internals.
"""
