#pragma once

#include "fitting/problem.hpp"

namespace countmix {

// Where the search for a maximum begins: the fit to a sample if the rows are many; otherwise a
// Poisson regression, with its excess variance shared among the parts that can explain it.
Vector starting_values(const Problem& problem, Workers& workers);

// For likelihoods with several maxima: starts that share out the variance in very different ways.
std::vector<Vector> other_spreads(const Problem& problem, Workers& workers);

// For a family that levels off: starts around `theta` that put some rows far out on the level part.
std::vector<Vector> steep_starts(const Problem& problem, Vector theta);

}  // namespace countmix
