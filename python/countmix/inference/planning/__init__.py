"""The power of a planned study, by simulation."""
