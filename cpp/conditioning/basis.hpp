// The rank of a design, and a well-conditioned basis for what it spans.
#pragma once

#include "data/design.hpp"

namespace countmix {

struct Basis {
  Design design;  // the working columns: the coded ones as they were, the dense ones perhaps mixed
  Matrix mix;     // the working dense columns are X * mix; empty if they are X's own
  Flags held;     // working columns that add nothing
  Flags empty;    // original columns that are all zero
  Matrix null;    // with `empty`, its columns span the null space of X
  Vector norms;   // of the original columns

  bool full_rank() const { return null.cols() == 0 && !empty.any(); }
  // Original coefficients from working ones.
  Sparse to_original() const;
};

// Which rows count: all of them, or those where this column is positive.
using RowFilter = Column<double>;

// Columns that are `unused` are treated as absent. A penalty keeps its columns identified whatever
// the rows, so those stay as they are.
Basis find_basis(const Design& design, const Flags& unused, const RowFilter& filter,
                 Workers& workers);

Flags reference_levels(const Design& design);

// The user's view of a rank-deficient design: of each dependent set, the last column is dropped.
struct Aliases {
  Flags dropped;
  Sparse null;        // a column for each dropped one, with 1 there and 0 at the other dropped ones
  Sparse projection;  // gives coefficients with the same fit that are zero where dropped
};

Aliases find_aliases(const Basis& basis);

}  // namespace countmix
