"""Tests and intervals, as plain functions of a fitted model."""
