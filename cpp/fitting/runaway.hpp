// Separation that shows only after the search. A probability of a structural zero can go to 0 or 1,
// and in a family that levels off a mean can go to infinity, with the likelihood rising all the
// way.
#pragma once

#include "fitting/solution.hpp"

namespace countmix {

// Whether the cluster effects grew, with the coefficients, until every mean was 0 or infinite. No
// rule can integrate that limit, so the ascent stops short of it.
bool effects_ran_off(const Solution& solution);

// Whether some means are so large that the likelihood cannot tell them from infinite: any count
// suits such a mean in a family that levels off, and a zero does under zero inflation.
bool means_ran_off(const Solution& solution, Workers& workers);

// The parameters with no finite estimate. `rows` and both vectors are the user's;
// `huge_means` is the answer of `means_ran_off`.
Flags runaway_coefficients(const Rows& rows, const Vector& standard_errors,
                           const Solution& solution, bool huge_means, Workers& workers);

}  // namespace countmix
