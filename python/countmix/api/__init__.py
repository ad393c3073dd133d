"""The public classes and functions. They label and delegate, and compute nothing themselves."""
