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
};

}  // namespace countmix
