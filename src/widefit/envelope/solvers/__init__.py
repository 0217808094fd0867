"""Minima of the envelope's objective, and PLS. Solvers take arrays and return records."""
