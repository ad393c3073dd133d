#pragma once

#include "fitting/problem.hpp"

namespace countmix {

// Where the search for a maximum begins: the fit to a sample if the rows are many; otherwise a
// Poisson regression, with its excess variance shared among the parts that can explain it.
Vector starting_values(const Problem& problem, Workers& workers);

// Starts far from that one and from each other, for likelihoods that may have several maxima.
std::vector<Vector> other_starts(const Problem& problem, Workers& workers);

}  // namespace countmix
