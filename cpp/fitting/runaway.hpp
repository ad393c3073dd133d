// Separation that shows only after the search. A probability of a structural zero can go to 0 or 1,
// and in a family that levels off a mean can go to infinity, with the likelihood rising all the
// way.
#pragma once

#include "fitting/solution.hpp"

namespace countmix {

// Whether the cluster effects grew, with the coefficients, until every mean was 0 or infinite. No
// rule can integrate that limit, so the ascent stops short of it.
bool effects_ran_off(const Solution& solution);

// The parameters with no finite estimate. `rows` and both vectors are the user's.
Flags runaway_coefficients(const Rows& rows, const Vector& standard_errors,
                           const Solution& solution, Workers& workers);

}  // namespace countmix
