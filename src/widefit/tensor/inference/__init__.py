"""Standard errors, intervals and tests for a fitted tensor model."""
