"""Envelope-based sparse PLS (Zhu and Su, 2020)."""
