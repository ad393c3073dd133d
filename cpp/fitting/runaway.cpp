#include "fitting/runaway.hpp"

namespace countmix {
namespace {

// A standard error this large, on the log or logit scale, means that the likelihood has gone flat.
constexpr double kFlat = 300;

// Each coefficient's standard error times its column's range, which is 0 for an intercept.
Vector uncertainty(const Design& design, const Vector& errors) {
  Vector moves = errors;
  for (Index j = 0; j < design.dense_width; ++j) {
    const Eigen::Map<const Vector> column(design.column(j), design.rows);
    moves[design.positions[design.coded_width() + j]] *= column.maxCoeff() - column.minCoeff();
  }
  return moves;
}

// An intercept is judged beside the others, as a far-off origin makes it uncertain too.
Flags flat_coefficients(const Vector& errors, const Vector& moves) {
  const Flags flat = moves.array() > kFlat;
  if (!flat.any() && flat.size() > 1) return flat;
  return flat || (moves.array() == 0 && errors.array() > kFlat);
}

// Towards a limit, Newton steps keep moving some log rate by about 1 while their gain dies away.
// At a maximum they vanish, however flat it is.
bool still_moving(const Solution& solution, Workers& workers) {
  const Design& design = solution.problem.rows.design;
  const Sums& sums = solution.maximum.sums;
  const Vector step = BorderedFactor(-sums.hessian, solution.held).solve(sums.gradient);
  return design.times(step.head(design.width()), workers).lpNorm<Eigen::Infinity>() > 0.1;
}

}  // namespace

bool effects_ran_off(const Solution& solution) {
  constexpr double kBeyondAnyRate = 300;  // an sd on the log scale
  const Problem& problem = solution.problem;
  const auto loadings = solution.maximum.theta.tail(std::ssize(problem.layout().loadings));
  return problem.settings.family->levels_off && loadings.norm() > kBeyondAnyRate;
}

Flags runaway_coefficients(const Rows& rows, const Vector& standard_errors,
                           const Solution& solution, Workers& workers) {
  Flags runaway = Flags::Zero(standard_errors.size());
  const Index width = rows.design.user_width(), zero_width = rows.zero_design.user_width();
  if (effects_ran_off(solution)) {
    runaway.head(width).setConstant(true);
    runaway.tail(std::ssize(Layout(rows, *solution.problem.settings.family).loadings))
        .setConstant(true);
    return runaway;
  }
  if (!solution.maximum.converged) return runaway;
  const Vector zero_errors = standard_errors.segment(width, zero_width);
  runaway.segment(width, zero_width) =
      flat_coefficients(zero_errors, uncertainty(rows.zero_design, zero_errors));
  if (!solution.problem.settings.family->levels_off) return runaway;
  // A leap can also land so far out that no slope is left to see.
  constexpr double kLevel = 1e6;
  const Vector errors = standard_errors.head(width), moves = uncertainty(rows.design, errors);
  if ((moves.array() > kLevel).any() || still_moving(solution, workers))
    runaway.head(width) = flat_coefficients(errors, moves);
  return runaway;
}

}  // namespace countmix
