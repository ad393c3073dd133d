#pragma once

#include "families/family.hpp"

namespace countmix {

// Mixes any density with a structural zero of probability logistic(zeta).
std::unique_ptr<Density> zero_inflated(std::unique_ptr<Density> counts, bool has_parameter);

}  // namespace countmix
