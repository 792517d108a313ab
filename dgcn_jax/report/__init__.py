"""`report.html`, and figures of a caption's attention."""
