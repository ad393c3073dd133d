// Choosing among the maxima that different starts lead to.
#pragma once

#include "search/solution.hpp"

namespace countmix {

// The smallest difference between two solutions' log-likelihoods that means anything.
double margin_between(const Solution& a, const Solution& b);

void keep_better(Solution& best, Solution other);

// Climbs from each start, and keeps the best. Fine quadrature, far edges and kinks are slow, so
// they are kept for the ascents that may lead higher.
void try_starts(Solution& best, const std::vector<Vector>& starts, Workers& workers);

}  // namespace countmix
