"""A design as the plain matrix that it stands for."""

import numpy as np


def as_matrix(design):
    """Rows by coefficients, in the user's order."""
    indicators = [codes == np.arange(levels)[:, None] for codes, levels in design.coded]
    columns = np.vstack([*indicators, design.dense])
    return columns[[design.positions.index(place) for place in range(design.width)]].T
