"""Penalties on the coefficient image: quadratic and sparse terms, and the kinds that users name."""
