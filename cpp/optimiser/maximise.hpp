#pragma once

#include "optimiser/objective.hpp"

namespace countmix {

Maximum maximise(Objective& objective, const Vector& start, const Constraints& constraints,
                 Goal goal);

}  // namespace countmix
