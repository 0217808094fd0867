"""One self-contained page that says what was fitted, how well it predicts, and how to describe it."""

from widefit.report.page import write_report

__all__ = ["write_report"]
