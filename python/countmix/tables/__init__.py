"""Frames in: columns as arrays, labels as codes, and the checks that every model shares."""
