"""One HTML page about a model, which needs no network and no script."""

from midge.tools.report.report import report
from midge.tools.report.result import Report

__all__ = ["Report", "report"]
