#include "statistics/tail_table.hpp"

#include <numbers>

namespace countmix {
namespace {

constexpr double kFirstLog = 3.17;  // just under log(kSummed)
constexpr Index kFarthest = 16;     // in s; rows beyond are summed one by one

// The first N Chebyshev polynomials of the unit interval.
template <Index N>
Eigen::Matrix<double, N, 1> chebyshev(double fraction) {
  Eigen::Matrix<double, N, 1> t;
  t[0] = 1;
  t[1] = 2 * fraction - 1;
  for (Index k = 2; k < N; ++k) t[k] = 2 * t[1] * t[k - 1] - t[k - 2];
  return t;
}

}  // namespace

// The standard deviation of log Y at the mean y, were Y lognormal.
Pack TailTable::log_spread(Pack y) const {
  return square_root(log1p(distribution_.unwrapped_variance(y, Pack{}) / (y * y)));
}

void TailTable::load(const RowBatch& rows, Index count) {
  load_counts(rows.y, count, batch_);
  std::copy_n(rows.eta, count, batch_.eta);
  std::copy_n(rows.omega, count, batch_.omega);
  if (distribution_.model().varies) {
    for (Index i = 0; i < count; ++i) s_[i] = batch_.log_y[i] - batch_.eta[i];
    return;
  }
  density_.evaluate(batch_, count, Depth::kValue);
  for (Index i = 0; i < count; i += kLanes) {
    const auto get = [i](const double* values) { return countmix::load(values + i); };
    store(at_ + i, exp(get(batch_.value) + count_only_terms(density_, get(batch_.y))));
    store(s_ + i, (get(batch_.log_y) - get(batch_.eta)) / log_spread(max(get(batch_.y), splat(1))));
  }
}

TailTable::Tail TailTable::look_up(Index row) {
  const double s = s_[row], u = batch_.log_y[row] - kFirstLog;
  const bool upper = s >= 0;
  if (!distribution_.model().varies && std::abs(s) < kFarthest && u < 100) {
    const double first_u = std::floor(u), first_s = std::floor(s);
    Cell& cell = cells_[static_cast<Index>(2 * kFarthest * first_u + first_s)];
    if (++cell.rows == kOrder * kOrder) build(cell, kFirstLog + first_u, first_s);
    if (cell.accurate) {
      const double log_ratio =
          chebyshev<kOrder>(u - first_u)
              .dot(cell.coefficients.lazyProduct(chebyshev<kOrder>(s - first_s)));
      return {at_[row], at_[row] * std::exp(log_ratio), upper};
    }
  }
  const auto [at, beyond] = sum_(batch_.y[row], batch_.eta[row], batch_.omega[row], upper ? 1 : -1);
  return {at, beyond, upper};
}

void TailTable::build(Cell& cell, double first_log, double first_s) {
  const auto node = [](Index k) {
    return (1 + std::cos(std::numbers::pi * (static_cast<double>(k) + 0.5) / kOrder)) / 2;
  };
  Square values, transform;
  for (Index j = 0; j < kOrder; ++j) {
    transform.col(j) = chebyshev<kOrder>(node(j)) * (2.0 / kOrder);
    const double log_y = first_log + node(j), y = std::exp(log_y), spread = log_spread(splat(y))[0];
    for (Index k = 0; k < kOrder; ++k) {
      const auto [at, beyond] =
          sum_(y, log_y - spread * (first_s + node(k)), 0, first_s < 0 ? -1 : 1);
      if (!(std::min(at, beyond) > 1e-250)) return;
      values(j, k) = std::log(beyond / at);
    }
  }
  transform.row(0) /= 2;
  cell.coefficients = transform.lazyProduct(values).eval().lazyProduct(transform.transpose());
  const Square sizes = cell.coefficients.cwiseAbs();
  cell.accurate = sizes.row(kOrder - 1).sum() + sizes.col(kOrder - 1).sum() < 3e-6;
}

}  // namespace countmix
