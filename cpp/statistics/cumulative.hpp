// The distribution function of any family, from its probabilities alone, at a bounded cost per row.
#pragma once

#include "statistics/row_distribution.hpp"

namespace countmix {

// Columns: P(Y < y), P(Y = y) and P(Y > y), each to about five digits however small it is.
Matrix split_probabilities(const RowDistribution& distribution, const Predicted& rows,
                           Workers& workers);

}  // namespace countmix
