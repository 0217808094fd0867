"""How inner loops are compiled."""

from numba import njit

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
