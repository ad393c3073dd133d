#include "many/many.hpp"

#include <algorithm>

#include "data/used_levels.hpp"
#include "postfit/diagnostics.hpp"
#include "uncertainty/robust.hpp"

namespace countmix {
namespace {

Column<double> counts_of(const Responses& responses, Index j, Index size) {
  if (!responses.starts) return Column<double>(responses.values + j * size);
  Column<double> y = Column<double>::allocate(size);
  std::fill_n(y.writable(), size, 0.0);
  for (Index k = responses.starts[j]; k < responses.starts[j + 1]; ++k)
    y.writable()[responses.rows[k]] += responses.values[k];
  return y;
}

// Sampling weights keep a mean of 1 over the rows that are left.
void rescale_weights(Rows& rows, Workers& workers) {
  Column<double> weights = Column<double>::allocate(rows.size());
  const double mean = rows.counts.total_weight / static_cast<double>(rows.size());
  for (Index i = 0; i < rows.size(); ++i) weights.writable()[i] = rows.weights[i] / mean;
  rows.weights = weights;
  rows.counts = Counts(rows.counts.y, weights, rows.size(), workers);
}

// The rows of response j. `sorted` is the shared rows after `order`, which may be empty.
Rows rows_of(const Rows& sorted, const Order& order, const Responses& responses, Index j,
             Workers& workers) {
  const Index size = sorted.size();
  Rows rows = sorted;
  Column<double> y = counts_of(responses, j, size);
  if (!order.empty()) y = y.take(order, workers);
  if (responses.offsets) {
    const double* own = responses.offsets + j * size;
    rows.predictors[0].offset = Column<double>::allocate(size);
    for (Index i = 0; i < size; ++i) {
      rows.predictors[0].offset.writable()[i] =
          own[order.empty() ? i : order[i]] +
          (sorted.predictors[0].offset ? sorted.predictors[0].offset[i] : 0.0);
    }
  }
  Order kept;
  kept.reserve(size);
  for (Code i = 0; i < size; ++i) {
    if (!std::isnan(y[i]) &&
        (!rows.predictors[0].offset || std::isfinite(rows.predictors[0].offset[i])))
      kept.push_back(i);
  }
  rows.counts.y = y;
  if (std::ssize(kept) < size) {
    rows = rows.take(kept, workers);
    // As in a single fit: the search and the order of the groupings depend on their levels.
    for (Grouping& grouping : rows.groupings) {
      if (!grouping.has_prior()) drop_empty_levels(grouping, rows.size());
    }
    return rows;
  }
  rows.counts = Counts(y, rows.weights, size, workers);
  return rows;
}

bool has_enough_rows(const Rows& rows) {
  const auto varies = [&](const Column<Code>& codes) {
    return std::any_of(codes.data(), codes.data() + rows.size(),
                       [&](Code code) { return code != codes[0]; });
  };
  Index width = 0;
  for (const Predictor& predictor : rows.predictors) width += predictor.design.user_width();
  return std::round(rows.counts.total_weight) >= static_cast<double>(std::max<Index>(width, 1)) &&
         (!rows.clusters || varies(rows.clusters)) &&
         std::ranges::all_of(rows.groupings, varies, &Grouping::codes);
}

RowStatistics statistics_at(const Rows& rows, Settings settings, const Estimate& estimate,
                            Workers& workers) {
  settings.floored = estimate.floored;
  Ending ending{estimate.theta, {}};
  if (estimate.separation) {
    const Vector& direction = estimate.separation->direction;
    const Vector moved = rows.design().times(rows.design().from_user(direction), workers);
    ending.separation = direction / -moved.minCoeff();
  }
  FittedModel model(rows, settings, ending, workers);
  const FittedModel::Use use(model, workers);
  return row_statistics(model);
}

}  // namespace

Refits::Refits(Index responses, Index parameters, Index coefficients, Index groupings)
    : status(responses),
      loglik(Vector::Constant(responses, NAN)),
      nobs(responses),
      clusters(loglik),
      theta(Matrix::Constant(parameters, responses, NAN)),
      standard_errors(theta),
      df(theta),
      strata(Matrix::Constant(2 * (1 + groupings), responses, NAN)),
      direction(Matrix::Zero(coefficients, responses)),
      aliased(FlagMatrix::Zero(parameters, responses)),
      runaway(aliased),
      unbounded(FlagMatrix::Zero(coefficients, responses)),
      vanished(FlagMatrix::Zero(kRoles, responses)),
      floored(Flags::Zero(responses)),
      sd_errors(loglik),
      pearson_chi2(loglik),
      deviance(loglik),
      score_numerator(loglik),
      score_variance(loglik) {}

void Refits::record(Index j, const Estimate& estimate) {
  status[j] = static_cast<int>(estimate.status);
  loglik[j] = estimate.loglik;
  theta.col(j) = estimate.theta;
  standard_errors.col(j) = estimate.standard_errors;
  df.col(j) = estimate.df;
  strata.col(j) = estimate.strata.reshaped();
  aliased.col(j) = estimate.aliased;
  runaway.col(j) = estimate.runaway;
  std::ranges::copy(estimate.vanished, vanished.col(j).begin());
  floored[j] = estimate.floored;
  sd_errors[j] = estimate.integration_error.share_of_sd;
  if (!estimate.separation) return;
  direction.col(j) = estimate.separation->direction;
  const Sparse& null_space = estimate.separation->null_space;
  for (Index k = 0; k < null_space.cols(); ++k) {
    for (Sparse::InnerIterator it(null_space, k); it; ++it)
      unbounded(it.row(), j) |= it.value() != 0;
  }
}

void Refits::record(Index j, const RowStatistics& sums) {
  pearson_chi2[j] = sums.pearson_chi2;
  deviance[j] = sums.deviance;
  score_numerator[j] = sums.score_numerator;
  score_variance[j] = sums.score_variance;
}

Refits fit_many(const Rows& given, const Responses& responses, const Settings& settings,
                const ErrorOptions& errors, bool statistics, Workers& workers) {
  const Order order = given.cluster_order();
  const Rows sorted = order.empty() ? given : given.take(order, workers);
  Refits refits(responses.count, user_order(given, *settings.family).rows(),
                given.design().user_width(), std::ssize(given.groupings));
  workers.run(responses.count, [&](Index j) {
    Workers serial(workers);
    Rows rows = rows_of(sorted, order, responses, j, serial).in_cluster_order(serial);
    if (errors.sampled && rows.size() < given.size()) rescale_weights(rows, serial);
    refits.nobs[j] = std::round(rows.counts.total_weight);
    if (!has_enough_rows(rows)) {
      refits.status[j] = static_cast<int>(Skipped::kTooFewRows);
    } else if (rows.counts.total == 0) {
      refits.status[j] = static_cast<int>(Skipped::kAllZero);
    } else {
      const Estimate estimate = fit(rows, settings, errors, serial);
      refits.record(j, estimate);
      if (rows.clusters) refits.clusters[j] = fewest_clusters(rows, errors, serial);
      if (statistics) refits.record(j, statistics_at(rows, settings, estimate, serial));
    }
    workers.count_step();
  });
  return refits;
}

}  // namespace countmix
