// The sums from which a row effect's smearing factor and its error are estimated. A row's rate is
// its mean without the row effect: (1 - pi) exp(x'beta + offset) times its clusters' posterior
// mean.
#pragma once

#include "postfit/fitted_model.hpp"

namespace countmix {

struct Totals {
  double rates = 0;
  // Sums over independent units of the products of their total counts and their total rates.
  double count_squares = 0, count_by_rate = 0, rate_squares = 0;
  double units = 0;

  void add_unit(double count, double rate, double copies);
  Totals& operator+=(const Totals& other);
};

// The units are `clusters`, a code for each given row, if there are any. Otherwise they are the
// levels of the outermost grouping, or of the largest of crossed ones, or else the rows.
Totals totals(FittedModel& model, const Column<Code>& clusters);

// The gradient of `Totals::rates` in theta, which allows for the way that posterior means move.
Vector rates_gradient(FittedModel& model);

}  // namespace countmix
