#include "fitting/start.hpp"

#include "fitting/constant.hpp"
#include "likelihoods/independent.hpp"
#include "optimiser/maximise.hpp"

namespace countmix {
namespace {

Maximum rough_maximum(Problem problem, const Vector& start, Workers& workers) {
  problem.settings.rough = true;
  const auto likelihood = problem.objective(workers);
  return maximise(*likelihood, start, problem.constraints(), {1e-2, false, 2e-2});
}

// One IRLS step from means halfway between each count and the mean count.
Vector first_step(const Problem& poisson, Workers& workers) {
  const Rows& rows = poisson.rows;
  const Index width = rows.design.width();
  const Vector zero = Vector::Zero(width);
  const Sums sums = sum_blocks(workers, row_blocks(rows.size(), 4 * kBlockRows), [&](Range block) {
    Sums part{0, zero, Bordered(width, rows.design.diagonal_width())};
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_tile(rows, tile, zero, batch);
      for (Index i = 0; i < tile.size(); i += kLanes) {
        const Pack y = load(batch.y + i), mean = 0.5 * (y + std::min(rows.counts.mean(), 10.0));
        store(batch.ee + i, mean);
        store(batch.e + i, mean * (log(mean) - load(batch.eta + i)) + y - mean);
      }
      for (double* values : {batch.e, batch.ee}) weigh(rows, tile, values);
      rows.design.add_gram(tile, batch.ee, part.hessian);
      rows.design.add_transposed(tile, batch.e, part.gradient.data());
    });
    return part;
  });
  return BorderedFactor(sums.hessian, poisson.held).solve(sums.gradient);
}

// The c of a variance mu + c mu^2, by moments. Dividing by 1 + mu keeps any one row from deciding
// it.
double excess_variance(const Rows& rows, const Vector& beta, Workers& workers) {
  const Eigen::Array2d sums = sum_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    Eigen::Array2d part = Eigen::Array2d::Zero();
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_tile(rows, tile, beta, batch);
      for (Index i = 0; i < tile.size(); i += kLanes) {
        const Pack y = load(batch.y + i), mu = bounded_mean(load(batch.eta + i)),
                   r = 1.0 / (1.0 + mu);
        store(batch.e + i, ((y - mu) * (y - mu) - y) * r);
        store(batch.ee + i, mu * mu * r);
      }
      for (double* values : {batch.e, batch.ee}) weigh(rows, tile, values);
      part += Eigen::Array2d(sum(batch.e, tile.size()), sum(batch.ee, tile.size()));
    });
    return part;
  });
  const double least = 0.1 / (1 + rows.counts.mean());
  return sums[0] / sums[1] > least ? std::min(sums[0] / sums[1], 5.0) : least;
}

Vector first_guess(const Problem& problem, Workers& workers);

// A sample's estimate, moved off the flat places where it may have ended and all the rows would
// not.
std::optional<Vector> from_sample(const Problem& problem, Workers& workers) {
  const std::optional<Problem> sample = problem.sample(workers);
  if (!sample) return std::nullopt;
  Maximum found = rough_maximum(*sample, first_guess(*sample, workers), workers);
  if (!found.converged) return std::nullopt;
  const Layout layout = problem.layout();
  if (const Design& zero = problem.rows.zero_design; zero.width() > 0) {
    const Vector zeta = zero.times(found.theta.segment(layout.zero, zero.width()), workers);
    if (zeta.cwiseAbs().maxCoeff() > 8) {
      if (problem.zero_constant.size() == 0 || zeta.maxCoeff() > -4) return std::nullopt;
      found.theta = problem.with_zero_logit(found.theta, -4);
    }
  }
  for (Index k = 0; k < std::ssize(layout.loadings); ++k) {
    double& loading = found.theta[layout.first_loading + k];
    if (layout.loadings[k].row != layout.loadings[k].column) continue;
    loading = std::copysign(
        std::max(std::abs(loading), 0.1 / std::sqrt(1 + problem.rows.counts.mean())), loading);
  }
  return found.theta;
}

Vector first_guess(const Problem& problem, Workers& workers) {
  if (std::optional<Vector> theta = from_sample(problem, workers)) return *theta;
  return from_poisson(problem, workers);
}

}  // namespace

Vector from_poisson(const Problem& problem, Workers& workers, std::optional<Spread> given) {
  const Problem poisson = problem.without(~Parts{0}, workers);
  const Vector first = first_step(poisson, workers);
  if (problem.held.size() == first.size()) return first;
  IndependentRows likelihood(poisson.rows, poisson.settings.row_model(poisson.rows), workers);
  const Vector beta = maximise(likelihood, first, poisson.constraints(), {1, false}).theta;

  const Layout layout = problem.layout();
  const Rows& rows = problem.rows;
  const double sharers =
      static_cast<double>(rows.groupings.size()) + (layout.phi >= 0) + rows.inflated();
  const double share = std::log1p(excess_variance(poisson.rows, beta, workers)) / sharers;
  const Spread spread = given.value_or(Spread{share, share, 0});
  Vector theta = problem.with_zero_logit(problem.embed(poisson, beta), -1.5);
  if (layout.phi >= 0)
    theta[layout.phi] =
        problem.settings.family->parameter_for(std::expm1(spread.rows), rows.counts.mean());
  for (Index k = 0; k < std::ssize(layout.loadings); ++k) {
    const auto [grouping, row, column] = layout.loadings[k];
    const bool slope = bool(rows.groupings[grouping].effects[row].values);
    if (row == column)
      theta[layout.first_loading + k] = std::sqrt(spread.clusters) * (slope ? 0.5 : 1);
  }
  // Normal effects raise the mean, which the Poisson fit has matched already.
  const double raised = problem.settings.family->log_mean_shift(layout.phi_of(theta)) +
                        theta.tail(std::ssize(layout.loadings)).squaredNorm() / 2;
  if (const double shift = given ? given->shift : -raised; shift != 0)
    theta.head(beta.size()) +=
        shift * fit_constant(rows.design, rows.weights, poisson.held).coefficients;
  return theta;
}

Vector starting_values(const Problem& problem, Workers& workers) {
  const Vector guess = first_guess(problem, workers);
  if (!problem.is_costly()) return guess;
  const Maximum rough = rough_maximum(problem, guess, workers);
  return std::isfinite(rough.sums.value) ? rough.theta : guess;
}

}  // namespace countmix
