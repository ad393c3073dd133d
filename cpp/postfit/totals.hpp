// The sums from which a row effect's smearing factor and its error are estimated. A row's rate is
// its mean without the row effect: (1 - pi) exp(x'beta + offset) times its clusters' posterior
// mean.
#pragma once

#include "postfit/fitted_model.hpp"

namespace countmix {

struct Totals {
  double rates = 0;
  // With T and D the total count and rate of an independent unit, and m = (1, T^2, T D, D^2), this
  // is the sum of m m'. It gives the second and fourth moments of T - factor D for any factor.
  Eigen::Matrix4d moments = Eigen::Matrix4d::Zero();

  void add_unit(double count, double rate, double copies);
  Totals& operator+=(const Totals& other);
};

// The units are `clusters`, a code for each given row, if there are any. Otherwise they are the
// levels of the outermost grouping, or of the largest of crossed ones, or else the rows.
Totals totals(FittedModel& model, const Column<Code>& clusters);

// The gradient of `Totals::rates` in theta, which allows for the way that posterior means move.
Vector rates_gradient(FittedModel& model);

}  // namespace countmix
