// Values for each row at given predictors. `eta` may be -inf; `zeta` is null without zero
// inflation.
#pragma once

#include "families/family.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

struct Predicted {
  const double *y, *eta, *zeta;
  Index count;
};

// The terms of RowStatistics::deviance, before weighting.
Vector row_deviances(const Family& family, double phi, const Predicted& rows, Workers& workers);

// Columns: the log-likelihood's slopes in eta, phi and zeta; zeros for what the model lacks.
Matrix row_slopes(const Family& family, double phi, const Predicted& rows, Workers& workers);

// Columns: the mode of each row's own normal effect, of variance v, and its variance there.
Matrix row_effects(double v, const Predicted& rows, Workers& workers);

}  // namespace countmix
