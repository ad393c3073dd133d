#pragma once

#include "likelihoods/choice.hpp"

namespace countmix {

// For each row, the variance of the sum of its cluster effects given the data, which includes the
// covariances between groupings. The rows may be in any order.
Vector effect_variances(const Rows& rows, const Settings& settings, const Vector& theta,
                        Workers& workers);

}  // namespace countmix
