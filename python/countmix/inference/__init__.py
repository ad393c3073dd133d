"""Tests, intervals and comparisons, as plain functions of a fitted model."""
