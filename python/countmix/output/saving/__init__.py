"""Fits saved as versioned JSON; docs/saving.md defines the format."""
