#include "optimiser/kinks.hpp"

#include <optional>

namespace countmix {
namespace {

// A run of steps that gains less than this, in log-likelihood, has reached the top.
constexpr double kLeastGain = 1e-7;
// The first steps are short, since Newton's method has come close.
constexpr double kFirstVariance = 1e-3;

// A point along `step` that is higher, and where the slope has fallen by a share. Failing that, the
// furthest higher point that was seen, if any.
std::optional<Maximum> wolfe_point(Objective& objective, const Maximum& at, const Vector& step,
                                   Index bounded) {
  constexpr double kGainShare = 1e-4, kSlopeShare = 0.5;
  constexpr int kMostTrials = 50;  // enough halvings to reach rounding
  const double slope = step.dot(at.sums.gradient);
  std::optional<Maximum> higher;
  double too_short = 0, too_long = INFINITY;
  double length = std::min(1.0, objective.reach(at.theta, step));
  for (int trial = 0; trial < kMostTrials; ++trial) {
    Maximum next{at.theta + length * step, {-INFINITY, {}, {}}};
    if (bounded < 0 || next.theta[bounded] >= 0) next.sums = objective.evaluate(next.theta);
    const double gain = next.sums.value - at.sums.value;
    if (gain > kGainShare * length * slope && next.sums.gradient.allFinite()) {
      higher = std::move(next);
      if (step.dot(higher->sums.gradient) < kSlopeShare * slope) break;
      too_short = length;
    } else {
      too_long = length;
    }
    length = std::isinf(too_long) ? 2 * length : (too_short + too_long) / 2;
  }
  return higher;
}

// The BFGS update of an inverse information, for a move and the fall in the gradient along it.
void update_inverse(Matrix& inverse, const Vector& move, const Vector& fall) {
  const double curvature = move.dot(fall);
  if (!(curvature > 0)) return;
  const Vector predicted = inverse * fall;
  const Vector half = (1 + fall.dot(predicted) / curvature) / 2 * move - predicted;
  inverse += (half * move.transpose() + move * half.transpose()) / curvature;
}

// One run of BFGS from a fresh guess at the curvature. True if its gains died away.
bool run_bfgs(Objective& objective, Maximum& at, const Constraints& constraints) {
  constexpr Index kMostRounds = 40;
  const Index bounded = constraints.bounded;
  Vector variances = kFirstVariance * (!constraints.held).cast<double>().matrix();
  if (bounded >= 0) variances[bounded] *= std::pow(at.theta[bounded] + constraints.shift, 2);
  Matrix inverse = variances.asDiagonal();
  // The curvature across a kink takes a few steps to learn, and each parameter can meet one.
  const Index round_steps = 10 + 2 * (!constraints.held).count();
  for (Index round = 0; round < kMostRounds; ++round) {
    const double before = at.sums.value;
    for (Index k = 0; k < round_steps; ++k) {
      const Vector step = inverse * at.sums.gradient;
      at.decrement = step.dot(at.sums.gradient);
      if (!(at.decrement > 0)) return true;
      std::optional<Maximum> next = wolfe_point(objective, at, step, bounded);
      if (!next) return true;
      update_inverse(inverse, next->theta - at.theta, at.sums.gradient - next->sums.gradient);
      at.theta = std::move(next->theta);
      at.sums = std::move(next->sums);
      ++at.iterations;
    }
    if (at.sums.value - before < kLeastGain) return true;
  }
  return false;
}

}  // namespace

// Exactly on a kink, even a short step along one side's gradient can lead down. So each run starts
// a little off the best point, and a maximum is one that a further run comes back to.
Maximum follow_kinks(Objective& objective, Maximum stalled, const Constraints& constraints) {
  constexpr int kMostRuns = 5;
  constexpr double kNudge = 1e-6, kSameHeight = 1e-6;
  Maximum best = std::move(stalled);
  for (int run = 0; run < kMostRuns && !best.converged; ++run) {
    Maximum at = best;
    for (Index j = 0; j < at.theta.size(); ++j) {
      const double irregular = 2 + std::sin(static_cast<double>((run + 1) * (j + 1)));
      if (!constraints.held[j]) at.theta[j] += kNudge * irregular;
    }
    at.sums = objective.evaluate(at.theta);
    if (!std::isfinite(at.sums.value)) break;
    const bool settled = run_bfgs(objective, at, constraints);
    const double gain = at.sums.value - best.sums.value;
    if (gain > 0) best = std::move(at);
    best.converged = settled && std::abs(gain) < kSameHeight;
  }
  best.sums = objective.evaluate(best.theta);
  objective.add_hessian(best.theta, best.sums);
  best.converged = best.converged && best.sums.hessian.all_finite();
  return best;
}

}  // namespace countmix
