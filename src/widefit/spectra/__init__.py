"""Spectra: the axis in a table's headers, and preprocessing."""
