#pragma once

#include "conditioning/problem.hpp"

namespace countmix {

// A maximum, as a fit of the problem itself or, on a boundary, of one nested in it.
struct Solution {
  Problem problem;
  Maximum maximum;
  Flags held;    // the problem's, and parameters that ended at zero
  double noise;  // of its likelihood, whatever the value
  ApproximationError error = {};
  // What puts its log-likelihood on the scale of a nested model that is approximated otherwise.
  double offset = 0;

  double loglik() const { return maximum.sums.value + offset; }
};

}  // namespace countmix
