"""Formulas: parsed into terms, and evaluated without running any code that they contain."""
