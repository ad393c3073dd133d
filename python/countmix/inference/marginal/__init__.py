"""Marginal means, their comparisons, and average effects."""
