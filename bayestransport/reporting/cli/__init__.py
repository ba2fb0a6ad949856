"""The command line, and the analysis files that it runs."""

from bayestransport.reporting.cli.commands import app

__all__ = ["app"]
