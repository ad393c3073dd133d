"""What each training row says of a fit: residuals, frequencies and influence."""
