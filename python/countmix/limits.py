"""Sizes past which a model is refused before anything large is allocated."""

MAX_FORMULA_LENGTH = 100_000
MAX_NESTING = 30  # of brackets
MAX_EXPRESSION_DEPTH = 100
MAX_TERMS = 10_000
MAX_INTERACTION_ORDER = 10
MAX_COLUMNS = 10_000
MAX_CONTRAST_LEVELS = 1_000  # for contrasts other than treatment, which need a matrix
MAX_DEGREE = 20
MAX_SPLINE_DF = 500
MAX_STREAMED_SPLINE_VALUES = 100_000  # distinct values from which knots are placed
MAX_RANDOM_EFFECTS = 32
MAX_DESIGN_BYTES = 32 * 2**30
MAX_COUNT = 2**53  # past this a float cannot hold every whole number
MAX_MAGNITUDE = 1e100  # of a predictor, whose squares are summed
MAX_SIMULATED_COUNTS = 2**30
MAX_TALLIES = 2**23  # distinct pairs of a row and a count, in one simulated response with weights
MAX_SAVED_BYTES = 2**29
MAX_GRID_ROWS = 2_000_000  # of the grid over which marginal means are taken
MAX_MEANS = 5_000
MAX_PAIRS = 50_000
MAX_PLANNED_ROWS = 10_000_000  # of a design that is copied for a power curve
MAX_SIZES = 100  # of a power curve
MAX_THREADS = 1024
MAX_REPEATS = 10_000_000
