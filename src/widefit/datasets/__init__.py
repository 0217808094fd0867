"""Real data that ship with the package, and the papers' simulation designs."""

from widefit.datasets.brains import make_brains
from widefit.datasets.scans import make_scans, make_signal
from widefit.datasets.tables import make_envelope
from widefit.datasets.tecator import load_tecator

__all__ = ["load_tecator", "make_brains", "make_envelope", "make_scans", "make_signal"]
