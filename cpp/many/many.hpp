// One design fitted to many responses, each on a single thread.
#pragma once

#include "fit/fit.hpp"
#include "statistics/row_statistics.hpp"

namespace countmix {

// Borrowed counts, response after response. A row leaves a response's fit if its count is NaN or
// its offset is not finite.
struct Responses {
  Index count;
  const double* values;
  // If these are not null the counts are sparse: values[k] belongs to rows[k], for k from a
  // response's start up to the next one's.
  const std::int64_t* starts;
  const Code* rows;
  const double* offsets;  // dense, and added to the rows' own; may be null
};

// Why a response could not be fitted. The values follow those of Status.
enum class Skipped { kAllZero = 4, kTooFewRows };

// A column per response; python/countmix/_core.pyi says what each member means.
struct Refits {
  using FlagMatrix = Eigen::Array<bool, Eigen::Dynamic, Eigen::Dynamic>;

  Eigen::VectorXi status;
  Vector loglik, nobs, clusters;
  Matrix theta, standard_errors, df, strata, direction;
  FlagMatrix aliased, runaway, unbounded, vanished;
  Flags floored;
  Vector sd_errors;  // each fit's `IntegrationError::share_of_sd`
  Vector pearson_chi2, deviance, score_numerator, score_variance;

  Refits(Index responses, Index parameters, Index coefficients, Index groupings);
  void record(Index response, const Estimate& estimate);
  void record(Index response, const RowStatistics& sums);
};

// The rows' own counts are ignored. Each finished response is one of the workers' steps.
Refits fit_many(const Rows& rows, const Responses& responses, const Settings& settings,
                const ErrorOptions& errors, bool statistics, Workers& workers);

}  // namespace countmix
