#pragma once

#include "wrappers/wrapper.hpp"

namespace countmix {

// The family given that its count is positive. A zero has no meaningful value.
std::unique_ptr<Density> truncated(std::unique_ptr<Density> counts, bool has_parameter);

// A zero with the probability logistic(zeta), and otherwise the truncated family.
std::unique_ptr<Density> hurdle(std::unique_ptr<Density> counts, bool has_parameter);

}  // namespace countmix
