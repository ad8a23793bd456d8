"""The report page, drawn from the run folder alone."""
