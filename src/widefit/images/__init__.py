"""Scans, their files and grids, and passes over blocks of their rows. No statistics."""
