"""The parity report: in Python, as JSON and as a page."""
