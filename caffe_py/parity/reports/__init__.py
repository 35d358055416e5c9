"""A parity result as terminal output, JSON, CSV or a web page."""

from .page import to_html
from .tables import to_csv, to_json
from .terminal import print_report

__all__ = ["print_report", "to_csv", "to_html", "to_json"]
