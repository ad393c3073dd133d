#include "optimiser/newton.hpp"

#include <algorithm>

#include "optimiser/edges.hpp"

namespace countmix {
namespace {

struct Direction {
  Vector step;
  double decrement;
  Vector escape;  // from a saddle point
  bool semidefinite;
  Vector pulls = {};  // on the edges
};

Direction direction_along(const std::vector<Vector>& edges, const Maximum& at,
                          const Constraints& constraints) {
  const Vector& gradient = at.sums.gradient;
  const Index b = constraints.bounded;
  Bordered information = -at.sums.hessian;
  Flags held = constraints.held;
  const auto solve = [&] {
    const EdgeFactor factor(information, held, edges);
    Vector step = factor.solve(gradient);
    const double decrement = step.dot(gradient);
    return Direction{std::move(step), decrement, factor.escape(), factor.semidefinite(),
                     factor.pulls(gradient)};
  };
  if (b < 0) return solve();
  // The chain rule's extra term for stepping in log(theta + shift), unless it ruins the curvature.
  double& curvature = information.on_diagonal(b);
  curvature -= std::min(gradient[b] / (at.theta[b] + constraints.shift), 0.5 * std::abs(curvature));
  const bool on_bound = at.theta[b] == 0;
  held[b] = held[b] || (on_bound && gradient[b] <= 0);
  Direction direction = solve();
  if (!on_bound || direction.step[b] >= 0) return direction;
  held[b] = true;
  return solve();
}

// First lets go of any edge from which the maximum lies inwards.
Direction newton_direction(Maximum& at, const Constraints& constraints) {
  Direction direction = direction_along(at.edges, at, constraints);
  while (!at.edges.empty()) {
    Index slackest;
    if (!(direction.pulls.minCoeff(&slackest) < 0)) break;
    std::vector<Vector> others = at.edges;
    others.erase(others.begin() + slackest);
    Direction freer = direction_along(others, at, constraints);
    if (!(freer.step.dot(at.edges[slackest]) < 0)) break;  // the curvature has the wrong sign
    at.edges = std::move(others);
    direction = std::move(freer);
  }
  return direction;
}

// A value from an inner iteration may have been too high, and then no step can better it. Returns
// whether a second look has lowered it.
bool revise_start(Objective& objective, Maximum& at, double noise) {
  if (objective.gradient_noise() == 0) return false;
  objective.evaluate(at.theta);  // which brings the iteration back from the failed step
  Sums again = objective.evaluate(at.theta);
  const bool is_usable = std::isfinite(again.value) && again.gradient.allFinite();
  if (!(is_usable && again.value < at.sums.value - noise)) return false;
  at.sums.value = again.value;
  at.sums.gradient = std::move(again.gradient);
  return true;
}

// Moves `at` uphill along `step`, whose initial slope is `slope`. Returns the share of the
// longest step tried that it took, or 0 if none helps.
double line_search(Objective& objective, Maximum& at, const Vector& step, double slope,
                   const Constraints& constraints) {
  const Index b = constraints.bounded;
  double t = std::min(1.0, objective.reach(at.theta, step)), to_bound = INFINITY, base = 0;
  if (b >= 0 && step[b] != 0) {
    base = at.theta[b] + constraints.shift;
    if (step[b] < 0) to_bound = std::log1p(at.theta[b] / constraints.shift) * base / -step[b];
    t = std::min({t, to_bound, 2 * base / std::abs(step[b])});
  }
  const double noise = objective.noise(at.sums.value);
  double longest = t;
  for (int attempt = 0; attempt < 25; ++attempt) {
    Vector theta = at.theta + t * step;
    if (base > 0) {
      const double moved = at.theta[b] + base * std::expm1(t * step[b] / base);
      theta[b] = t >= to_bound ? 0 : std::max(moved, 0.0);
    }
    auto exit = constraints.region ? constraints.region->first_exit(at.theta, theta) : std::nullopt;
    if (exit) {
      theta = at.theta + exit->share * (theta - at.theta);
      t *= exit->share;
      longest = t;
    }
    Sums sums = objective.evaluate(theta);
    const double gain = sums.value - at.sums.value;
    if (gain >= 1e-4 * t * slope - noise && sums.gradient.allFinite()) {
      objective.add_hessian(theta, sums);
      if (sums.hessian.all_finite()) {
        at.theta = std::move(theta);
        at.sums = std::move(sums);
        if (!exit) return t / longest;
        at.edges.push_back(std::move(exit->normal));
        return 1;
      }
    }
    if (t == 0) break;
    constexpr int kFailuresBeforeDoubt = 4;
    if (attempt + 1 == kFailuresBeforeDoubt && revise_start(objective, at, noise)) return 1;
    const double parabola = 0.5 * t * slope / (t * slope - gain);
    t *= parabola > 0.2 ? std::min(parabola, 0.5) : 0.2;
  }
  return 0;
}

bool is_negligible(const Objective& objective, const Maximum& at, const Direction& direction,
                   const Constraints& constraints, double size) {
  const Vector& step = direction.step;
  const Index b = constraints.bounded;
  if (!direction.semidefinite ||
      !(direction.decrement < 250 * size && step.lpNorm<Eigen::Infinity>() < size))
    return false;
  if (b >= 0 &&
      std::abs(step[b]) > std::min(at.theta[b] / 2, 3 * size * (at.theta[b] + constraints.shift)))
    return false;
  return objective.reach(at.theta, step * (0.5 / size)) >= 1;  // in case the units are large
}

// Coefficients that run to infinity never have a negligible step, but the others still do.
void take_last_step_of_others(const Objective& objective, Maximum& at, const Vector& step,
                              Constraints constraints, double size) {
  constraints.held = constraints.held || step.array().abs() >= size;
  const Direction others = direction_along(at.edges, at, constraints);
  if (!is_negligible(objective, at, others, constraints, size)) return;
  at.theta += others.step;
  at.sums.value += others.decrement / 2;
}

// Towards a limit at infinity, such as no extra zeros, every step is the same and the decrement
// falls only by a factor of e. Returns how many such steps to take at once.
double steps_to_take(const Direction& direction, const Direction& last, double tolerance) {
  const bool repeats = last.step.size() > 0 &&
                       direction.decrement < std::min(1.0, 0.6 * last.decrement) &&
                       (direction.step - last.step).norm() < 0.15 * direction.step.norm();
  return repeats ? std::clamp(std::log(direction.decrement / tolerance) + 1, 1.0, 8.0) : 1;
}

}  // namespace

Maximum newton(Objective& objective, Maximum at, const Constraints& constraints, Goal goal,
               int max_iterations) {
  at.converged = false;
  if (!std::isfinite(at.sums.value) || !at.sums.hessian.all_finite()) return at;
  Direction last{{}, INFINITY, {}, true};
  int crawls = 0;  // steps cut to almost nothing, as at a jump or a pole
  for (int iteration = 0; iteration < max_iterations; ++iteration, ++at.iterations) {
    Direction direction = newton_direction(at, constraints);
    at.decrement = direction.decrement;
    // Within the tolerance a larger step is safe, and it is free: it makes estimates from
    // different starts agree to rounding rather than to the tolerance.
    const bool close = goal.negligible_step > 0 && at.decrement < goal.tolerance;
    const double unseen = std::max(goal.negligible_step, close ? 1e-3 : 0);
    if (is_negligible(objective, at, direction, constraints, unseen)) {
      at.theta += direction.step;
      at.sums.value += at.decrement / 2;
      at.converged = true;
      break;
    }
    const double noise = objective.noise(at.sums.value);
    const bool within_noise = at.decrement < 1e-8 + 10 * noise;
    const bool stationary =
        at.decrement < goal.tolerance || (within_noise && at.decrement > last.decrement / 2);
    if (stationary && (direction.semidefinite || direction.escape.size() == 0)) {
      at.converged = direction.semidefinite;
      if (close) take_last_step_of_others(objective, at, direction.step, constraints, unseen);
      break;
    }
    const double before = at.sums.value, steps = steps_to_take(direction, last, goal.tolerance);
    const Vector step =
        stationary ? direction.escape * (direction.escape.dot(at.sums.gradient) < 0 ? -1.0 : 1.0)
                   : direction.step * steps;
    const double taken = line_search(objective, at, step, steps * at.decrement, constraints);
    last = std::move(direction);
    crawls += taken < 1e-3 && at.sums.value - before < 1e-3;
    if (taken == 0 || crawls > 3 || (stationary && at.sums.value <= before + noise)) {
      at.converged = stationary || within_noise;
      break;
    }
  }
  return at;
}

}  // namespace countmix
