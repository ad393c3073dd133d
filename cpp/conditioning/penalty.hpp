// Penalised likelihoods, and the penalty that draws one function of the parameters towards a
// target.
#pragma once

#include <memory>

#include "optimiser/objective.hpp"

namespace countmix {

// A likelihood less a penalty.
class PenalisedObjective : public ForwardingObjective {
 public:
  explicit PenalisedObjective(std::unique_ptr<Objective> likelihood)
      : ForwardingObjective(*likelihood), likelihood_(std::move(likelihood)) {}

  Sums evaluate(const Vector& theta) final;
  void add_hessian(const Vector& theta, Sums& sums) final;
  Index add_known_hessian(const Vector& theta, Sums& sums, Purpose purpose) final;
  ApproximationError error(const Vector& theta) final { return inner_.error(theta); }

 private:
  // From the value and the gradient, and from the Hessian.
  virtual void subtract_penalty(const Vector& theta, Sums& sums) const = 0;
  virtual void subtract_curvature(const Vector& theta, Bordered& hessian) const = 0;

  const std::unique_ptr<Objective> likelihood_;
};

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
