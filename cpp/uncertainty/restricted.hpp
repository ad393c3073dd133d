// Model-based errors for small samples.
//
// Maximum likelihood underestimates variances, because it makes no allowance for the fitted
// coefficients. The restricted likelihood of Cox and Reid does: it adds log det(C) / 2, where C is
// the coefficients' covariance. Let M_k be the slope of C in variance k, relative to C. Then the
// restricted likelihood has the score and the information
//
//     s_k + tr(M_k) / 2    and    E_kl - tr(M_k M_l) / 2,
//
// where s and E are the likelihood's own. One scoring step d from the maximum-likelihood estimates
// gives the adjusted covariance C (1 + the sum of d_k M_k), and the same information gives
// Satterthwaite's degrees of freedom. In a balanced normal model both are exact.
#pragma once

#include "uncertainty/error_options.hpp"

namespace countmix {

enum class Regularity { kRegular, kHasRunaways, kFailed };

// `solution` is the maximum of `full`, and `root` is that of its own covariance.
Uncertainty restricted_uncertainty(const Problem& full, const Solution& solution,
                                   const Sparse& root, Regularity regularity,
                                   const ErrorOptions& options, Workers& workers);

}  // namespace countmix
