"""The report: what it shows, its figures, and its page."""
