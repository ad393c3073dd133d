#pragma once

#include "optimiser/objective.hpp"

namespace countmix {

struct Goal {
  double tolerance;          // on the Newton decrement
  bool true_hessian = true;  // false if an estimate of it will do at the end
};

Maximum maximise(Objective& objective, const Vector& start, const Constraints& constraints,
                 Goal goal);

}  // namespace countmix
