#pragma once

#include "fitting/problem.hpp"

namespace countmix {

// The maximum, as a fit of the problem itself or, on a boundary, of one nested in it.
struct Solution {
  Problem problem;
  Maximum maximum;
  Flags held;    // the problem's, and parameters that ended at zero
  double noise;  // of its likelihood, whatever the value
};

// Climbs from the starting values. Any part that is then not clearly present is tried without, so
// the result is never below a nested model's, and a part that vanishes does so exactly.
Solution search(const Problem& problem, Workers& workers);

}  // namespace countmix
