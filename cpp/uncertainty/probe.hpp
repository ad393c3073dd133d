// What one or two evaluations of the likelihood say of a variance.
//
// In a balanced normal model, a stratum of n units with the total variance v and the mean square s
// has the log-likelihood -(n / 2) (log v + s / v). That shape is fitted to the loss along a step.
// It gives the share x by which the step raised v, and the ratio s / v, which is 1 unless the
// variance is on its boundary. Measured in such shares, the variance has the information n / 2 and
// the score (n / 2) (s / v - 1), wherever its estimate lies.
#pragma once

#include "uncertainty/steps.hpp"

namespace countmix {

// A symmetric matrix over the locations in whitened coordinates, as one vector: the diagonal at the
// levels, and then the corner. Dot products of these are traces of the matrices' products.
using Flattened = Vector;

// Per unit of a variance: a share of its stratum's total, or a standard error of coefficients.
struct Sensitivity {
  Flattened slope;  // of the coefficients' covariance, relative to that covariance
  double information = 1, score = 0;
  double room = INFINITY;  // how far the variance can fall
  double step = 0;         // how far the probe went; 0 if it found nothing
};

class Prober {
 public:
  // `problem` has all the variances, and `solution` is its maximum. With `has_runaways`, some
  // directions of the coefficients have no information. The arguments must outlive this.
  Prober(const Problem& problem, const Solution& solution, bool has_runaways, Workers& workers);

  // `earlier` has the answers for the steps before this one.
  Sensitivity probe(const VarianceStep& step, const std::vector<Sensitivity>& earlier);

  // The root of the coefficients' covariance given the variances, by which all is whitened.
  const Sparse& root() const { return root_; }
  const Locations& locations() const { return locations_; }
  Flattened identity() const;
  Form unflattened(const Flattened& matrix) const;

 private:
  struct Visit {
    Vector theta;
    Sums sums;
    Vector remaining;  // the Newton step that would refit the coefficients
    double loss;       // of log-likelihood, after that step
  };

  Bordered information_of(const Bordered& hessian) const;
  Vector along_path(Vector theta) const;
  Visit visit(Vector theta);
  // The relative change in the covariance; empty if it has none there.
  Flattened change_at(Visit& at);
  Sensitivity probe_variance(const VarianceStep& step);

  const Problem& problem_;
  const Solution& solution_;
  const Locations locations_;
  const Flags held_;
  const Vector estimate_, ridge_;
  const Bordered information_;
  const BorderedFactor factor_;
  const Sparse root_;
  const std::unique_ptr<Objective> objective_;
  double top_;  // its value at the estimate
};

}  // namespace countmix
