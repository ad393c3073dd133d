"""Figures. Importing these modules does not import matplotlib; making a figure does."""
