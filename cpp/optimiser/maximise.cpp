#include "optimiser/maximise.hpp"

#include "optimiser/curvature.hpp"
#include "optimiser/newton.hpp"

namespace countmix {

Maximum maximise(Objective& objective, const Vector& start, const Constraints& constraints,
                 Goal goal) {
  const auto climb = [&](Objective& view, Maximum from, Goal until, int max_iterations) {
    if (std::isfinite(from.sums.value)) view.add_hessian(from.theta, from.sums);
    return newton(view, std::move(from), constraints, until, max_iterations);
  };
  Maximum at{start, objective.evaluate(start)};
  if (objective.exact_hessian()) return climb(objective, std::move(at), goal, 200);

  // A differenced Hessian costs a gradient per parameter. Go well past the tolerance without one,
  // so that the first is also the last.
  Secant secant(objective, constraints);
  constexpr int kMostRounds = 3;
  constexpr double kSettledNoise = 2e-3;
  for (int round = 0; round < kMostRounds; ++round) {
    at = climb(secant, std::move(at), {goal.true_hessian ? goal.tolerance / 10 : goal.tolerance},
               150);
    // After a long step an inner iteration stops early, and an ascent must not end on such a point.
    const double provisional_noise = objective.gradient_noise();
    if (!at.converged || provisional_noise < kSettledNoise) break;
    const Bordered hessian = std::move(at.sums.hessian);
    at.sums = objective.evaluate(at.theta);
    at.sums.hessian = hessian;
    if (objective.gradient_noise() >= provisional_noise) break;
  }
  if (!goal.true_hessian) return at;
  Differenced differenced(objective, constraints, at.sums.hessian);
  return climb(differenced, std::move(at), {std::max(goal.tolerance, 1e-9)}, 50);
}

}  // namespace countmix
