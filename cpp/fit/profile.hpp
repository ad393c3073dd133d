// Points of a profile likelihood. The maximum of l(theta) - k (g(theta) - target)^2 / 2 is also the
// maximum of l among all theta with its own g, so it lies exactly on the profile of g.
#pragma once

#include "conditioning/prepare.hpp"

namespace countmix {

// The maximum that a fit found.
struct FittedMaximum {
  Vector theta;   // the user's
  double loglik;  // NaN if the fit did not keep it, as for quasi-Poisson
};

struct ProfilePoint {
  double value, loglik;
  Vector state;  // the working theta, from which a neighbouring point can start
  bool converged;
};

// Penalties are on the user's theta.
class Profile {
 public:
  // The settings in `prepared` are those that the fit ended with, floored or not.
  Profile(Prepared prepared, const FittedMaximum& maximum, Workers& workers);

  double loglik() const { return loglik_; }
  const Vector& estimate() const { return estimate_; }  // as a working theta
  Index user_size() const { return prepared_.to_user.rows(); }

  // By an ascent from a point nearby, which is quick but stays with one local maximum.
  ProfilePoint ascend(const Penalty& penalty, Vector start, Workers& workers) const;
  // By the whole search of a fit, which also tries other starts and nested models.
  ProfilePoint refit(const Penalty& penalty, Workers& workers) const;

 private:
  Problem with_penalty(Penalty penalty) const;

  Prepared prepared_;
  Vector estimate_;
  double loglik_;
};

}  // namespace countmix
