"""Terminal summaries and HTML reports, made from plain results."""
