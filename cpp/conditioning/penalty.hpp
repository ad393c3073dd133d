// A quadratic penalty that draws one function of the parameters towards a target.
#pragma once

#include <memory>

#include "optimiser/objective.hpp"

namespace countmix {

// The quantity g: `map * theta`, which has one row, or the length of that. A row may hold one
// coefficient of the count part at most.
struct Quantity {
  Matrix map;
  bool is_length;

  double at(const Vector& theta) const;
  Vector slope(const Vector& theta) const;
};

// stiffness * (g - target)^2 / 2
struct Penalty {
  Quantity quantity;
  double target, stiffness;

  double at(const Vector& theta) const;
};

// The likelihood less the penalty.
std::unique_ptr<Objective> penalised(std::unique_ptr<Objective> likelihood, Penalty penalty);

}  // namespace countmix
