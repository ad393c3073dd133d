// Points of a profile likelihood. The maximum of l(theta) - k (g(theta) - target)^2 / 2 is also the
// maximum of l among all theta with its own g, so it lies exactly on the profile of g.
#pragma once

#include "fitting/prepare.hpp"

namespace countmix {

// The quantity g, from the user's theta: `map * theta`, which has one row, or the length of that.
// A row may hold one coefficient of the count part at most.
struct Quantity {
  Matrix map;
  bool is_length;
};

struct ProfilePoint {
  double value, loglik;
  Vector state;  // the working theta, from which a neighbouring point can start
  bool converged;
};

class Profile {
 public:
  Profile(const Rows& rows, const Settings& settings, Workers& workers);

  double loglik() const { return loglik_; }
  const Vector& summit() const { return summit_; }
  Index user_size() const { return prepared_.to_user.rows(); }

  ProfilePoint toward(const Quantity& quantity, double target, double stiffness, Vector start,
                      Workers& workers) const;

 private:
  Prepared prepared_;
  Vector summit_;
  double loglik_;
};

}  // namespace countmix
