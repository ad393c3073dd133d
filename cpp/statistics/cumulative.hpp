// The distribution function of any family, from its probabilities alone, at a bounded cost per row.
#pragma once

#include "families/family.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

// Columns: P(Y < y), P(Y = y) and P(Y > y), each to about five digits however small it is.
Matrix split_probabilities(const Family& family, double phi, const double* y, const double* eta,
                           Index count, Workers& workers);

}  // namespace countmix
