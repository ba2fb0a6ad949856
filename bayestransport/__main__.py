"""`python -m bayestransport`."""

from bayestransport.reporting.cli import app

if __name__ == "__main__":
    app(prog_name="bayestransport")
