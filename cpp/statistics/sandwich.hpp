#pragma once

#include "likelihoods/likelihood.hpp"

namespace countmix {

// The sum of score score' over the rows' clusters; over the rows themselves, each repeated by its
// weight, if there are none.
Matrix score_products(const Rows& rows, const Layout& layout, const RowScores& scores,
                      Workers& workers);

// How many terms that sum has.
double count_clusters(const Rows& rows);

// A root of (R R') meat (R R'), given the root R of the model's covariance.
Matrix sandwich_root(const Sparse& root, const Matrix& meat);

}  // namespace countmix
