#pragma once

#include "optimiser/objective.hpp"

namespace countmix {

// Damped Newton ascent from `start`, whose sums are those at its theta, until the decrement is
// below the tolerance with no direction of positive curvature left.
Maximum newton(Objective& objective, Maximum start, const Constraints& constraints, Goal goal,
               int max_iterations);

}  // namespace countmix
