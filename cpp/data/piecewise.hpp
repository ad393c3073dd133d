// The columns of a spline, each of which is a cubic polynomial between neighbouring breaks.
#pragma once

#include "numeric/linalg.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

struct PiecewiseCubics {
  // Piece j starts at break j. The first piece also serves all that lies before it.
  Vector breaks;
  // Column 4 j + p has each spline's coefficient of (x - break j)^p.
  Matrix coefficients;

  // Writes the splines one after another, each with a value for every x.
  void evaluate(const double* x, Index count, double* out, Workers& workers) const;
  // The sum of each spline over x. `weights` may be null.
  Vector totals(const double* x, const double* weights, Index count, Workers& workers) const;

 private:
  void find_pieces(const double* x, Index count, Index* pieces) const;
};

}  // namespace countmix
