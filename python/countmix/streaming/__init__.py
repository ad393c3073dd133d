"""Models of a source that is read in batches: its survey, the fit, and predictions."""
