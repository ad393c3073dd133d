// Hessians for objectives that have only a gradient.
#pragma once

#include "optimiser/objective.hpp"

namespace countmix {

// With the true Hessian, whether or not the objective has it.
Sums evaluate_with_hessian(Objective& objective, const Vector& theta,
                           const Constraints& constraints);

// Differences the gradient at every step that is kept.
class Differenced final : public ForwardingObjective {
 public:
  Differenced(Objective& inner, const Constraints& constraints, Bordered guess)
      : ForwardingObjective(inner), constraints_(constraints), guess_(std::move(guess)) {}
  void add_hessian(const Vector& theta, Sums& sums) override;

 private:
  const Constraints& constraints_;
  Bordered guess_;
};

// Differences the gradient now and then, and makes BFGS updates in between.
class Secant final : public ForwardingObjective {
 public:
  Secant(Objective& inner, const Constraints& constraints)
      : ForwardingObjective(inner), constraints_(constraints) {}
  void add_hessian(const Vector& theta, Sums& sums) override;

 private:
  const Constraints& constraints_;
  Matrix information_;
  Vector theta_, gradient_;
  int age_ = 0;
};

}  // namespace countmix
