"""The tests behind `Fit.check`. A new one is listed in `run`, and worded in `output.report`."""
