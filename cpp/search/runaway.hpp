// Separation that shows only after the search, with the likelihood rising all the way. A
// probability of a zero can go to 0 or 1, and a dispersion to 0 or infinity. A rate can go to
// infinity in a family that levels off, and to 0 under truncation.
#pragma once

#include "search/solution.hpp"

namespace countmix {

// Whether the cluster effects grew, with the coefficients, until every mean was 0 or infinite. No
// rule can integrate that limit, so the ascent stops short of it.
bool effects_ran_off(const Solution& solution);

// Whether some means are so large that the likelihood cannot tell them from infinite: any count
// suits such a mean in a family that levels off, and a zero does under zero inflation.
bool means_ran_off(const Solution& solution, Workers& workers);

struct Runaways {
  Flags flags;  // the parameters with no finite estimate
  // False if they only take some rows' dispersion to 0, which is an ordinary boundary.
  bool separate;
};

// `rows`, the errors and the flags are the user's, and `to_user` takes the solution's theta there.
// `huge_means` is the answer of `means_ran_off`.
Runaways find_runaways(const Rows& rows, const Sparse& to_user, const Vector& standard_errors,
                       const Solution& solution, bool huge_means, Workers& workers);

}  // namespace countmix
