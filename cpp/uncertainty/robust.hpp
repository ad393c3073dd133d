#pragma once

#include "uncertainty/error_options.hpp"

namespace countmix {

// Sandwich errors at a solution, given the root of the model's own covariance. `given` has all the
// rows, the separated ones too.
Uncertainty robust_uncertainty(const Solution& solution, const Sparse& root, const Rows& given,
                               const ErrorOptions& options, Workers& workers);

// The number of the rows' clusters, in whichever way has fewer.
double fewest_clusters(const Rows& rows, const ErrorOptions& options, Workers& workers);

}  // namespace countmix
