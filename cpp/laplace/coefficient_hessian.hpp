// The Hessian in the count part's coefficients, where the effects have a normal approximation with
// the precision H = Q + Z'WZ (Z includes Lambda).
//
// A change in the coefficients moves the effects too, so the rows' predictors change by
//
//     R = X - Z H^-1 Z'W X.
//
// If the rows' slopes were linear in their predictors, the Hessian would be -X'W R. Their curvature
// adds the variance of a score that rows share through a level:
//
//     R' diag(d) R + the sum over effects and their levels of s s',   s = sum over its rows of k R.
//
// Rows that share no level are taken as independent there. Each coefficient costs two loose solves.
#pragma once

#include "likelihoods/modes.hpp"

namespace countmix {

struct CurvedSlopes {
  Vector diagonal;  // d, by row
  Matrix shared;    // k, rows by slots
};

// `modes` has W, with H factored. Without `curved`, only -X'W R is found.
Matrix coefficient_hessian(const Design& fixed, const Modes& modes, const CurvedSlopes* curved,
                           Workers& workers);

}  // namespace countmix
