"""A replay as one HTML page that needs nothing else: charts < page."""

from forebay.whatif.report.page import write_report

__all__ = ["write_report"]
