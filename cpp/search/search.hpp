#pragma once

#include "search/solution.hpp"

namespace countmix {

// Climbs from the starting values. Any part that is then not clearly present is tried without, so
// the result is never below a nested model's maximum, and a part that vanishes does so exactly.
// If the Laplace approximation or expectation propagation has no maximum, the floored Laplace
// approximation is tried. `hints` are further starts, and `start` stands in for the usual first.
Solution search(const Problem& problem, Workers& workers, const std::vector<Vector>& hints = {},
                const std::optional<Vector>& start = {});

}  // namespace countmix
