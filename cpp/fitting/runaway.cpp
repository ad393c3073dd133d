#include "fitting/runaway.hpp"

namespace countmix {
namespace {

// A standard error this large, on the log or logit scale, means that the likelihood has gone flat.
constexpr double kFlat = 300;
// A leap can land so far out that no slope is left to see, and the error is then above this.
constexpr double kNoSlopeLeft = 1e6;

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
Flags flat_coefficients(const Design& design, const Vector& errors) {
  const Vector moves = uncertainty(design, errors);
  const Flags flat = moves.array() > kFlat;
  if (!flat.any() && flat.size() > 1) return flat;
  return flat || (moves.array() == 0 && errors.array() > kFlat);
}

// How one design's linear predictor stands at the end of a search.
class Predictor {
 public:
  Predictor(const Solution& solution, const Design& design, Index first, Workers& workers)
      : at_(solution.maximum),
        information_(-at_.sums.hessian, solution.held),
        design_(design),
        first_(first),
        workers_(workers) {}

  // The most that a row moves in one standard error outwards. Unlike a coefficient's standard
  // error, this does not grow with collinearity.
  double largest_error() const {
    const Vector values = design_.times(at_.theta.segment(first_, design_.width()), workers_);
    Vector outwards = Vector::Zero(at_.theta.size());
    for_tiles({0, design_.rows}, [&](Range tile) {
      design_.add_transposed(tile, &values[tile.begin], &outwards[first_]);
    });
    const Vector move = information_.solve(outwards);
    return largest_change(move) / std::sqrt(move.dot(outwards));
  }

  // Towards a limit, Newton steps keep moving some row by about 1 while their gain dies away. At a
  // maximum they vanish, however flat it is.
  bool still_moving() const { return largest_change(information_.solve(at_.sums.gradient)) > 0.1; }

  double largest_size() const { return largest_change(at_.theta); }

 private:
  double largest_change(const Vector& step) const {
    return design_.times(step.segment(first_, design_.width()), workers_).lpNorm<Eigen::Infinity>();
  }

  const Maximum& at_;
  const BorderedFactor information_;
  const Design& design_;
  const Index first_;
  Workers& workers_;
};

// A tiny share of extra zeros also has a huge error on the logit scale, but it is a true maximum.
bool zero_part_ran_off(const Solution& solution, Workers& workers) {
  constexpr double kSaturated = 18;  // an ascent towards an infinite logit stops beyond this
  const Problem& problem = solution.problem;
  // The search has already found a single share to be better than none.
  if (problem.rows.zero_design.width() == 1 && problem.zero_constant.size() == 1) return false;
  const Predictor zeta(solution, problem.rows.zero_design, problem.rows.design.width(), workers);
  const double error = zeta.largest_error();
  return error > kFlat &&
         (error > kNoSlopeLeft || zeta.largest_size() > kSaturated || zeta.still_moving());
}

}  // namespace

bool means_ran_off(const Solution& solution, Workers& workers) {
  constexpr double kAbsurdRatio = 1000;  // of the expected total to the observed one
  const Problem& problem = solution.problem;
  const Rows& rows = problem.rows;
  if (!problem.settings.family->levels_off && !rows.inflated()) return false;
  const double total = sum_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    RowBatch batch(kTile);
    double part = 0;
    for_tiles(block, [&](Range tile) {
      load_tile(rows, tile, solution.maximum.theta, batch);
      for (Index i = 0; i < tile.size(); i += kLanes) {
        const Pack kept = rows.inflated() ? logistic(load(batch.zeta + i)).q : splat(1);
        store(batch.value + i, kept * bounded_mean(load(batch.eta + i)));
      }
      weigh(rows, tile, batch.value);
      part += sum(batch.value, tile.size());
    });
    return part;
  });
  return total > kAbsurdRatio * rows.counts.total;
}

bool effects_ran_off(const Solution& solution) {
  constexpr double kBeyondAnyRate = 300;  // an sd on the log scale
  const Problem& problem = solution.problem;
  const auto loadings = solution.maximum.theta.tail(std::ssize(problem.layout().loadings));
  return problem.settings.family->levels_off && loadings.norm() > kBeyondAnyRate;
}

Flags runaway_coefficients(const Rows& rows, const Vector& standard_errors,
                           const Solution& solution, bool huge_means, Workers& workers) {
  Flags runaway = Flags::Zero(standard_errors.size());
  const Index width = rows.design.user_width(), zero_width = rows.zero_design.user_width();
  if (effects_ran_off(solution)) {
    runaway.head(width).setConstant(true);
    runaway.tail(std::ssize(Layout(rows, *solution.problem.settings.family).loadings))
        .setConstant(true);
    return runaway;
  }
  if (!solution.maximum.converged) return runaway;
  const Flags zero =
      flat_coefficients(rows.zero_design, standard_errors.segment(width, zero_width));
  if (zero.any() && zero_part_ran_off(solution, workers)) runaway.segment(width, zero_width) = zero;
  if (!solution.problem.settings.family->levels_off && !huge_means) return runaway;
  const Flags count = flat_coefficients(rows.design, standard_errors.head(width));
  if (!count.any()) return runaway;
  const Predictor eta(solution, solution.problem.rows.design, 0, workers);
  if (huge_means || eta.still_moving() || eta.largest_error() > kNoSlopeLeft)
    runaway.head(width) = count;
  return runaway;
}

}  // namespace countmix
