"""Whether a model fits: residuals, influence and checks."""
