#include "numeric/cone.hpp"

#include "numeric/interruption.hpp"

namespace countmix {

// Non-negative least squares by the active-set method of Lawson and Hanson.
Vector shortest_in_cone(const Matrix& a) {
  const Vector base = a.colwise().sum();
  const double rounding = 1e-11 * (1 + base.norm());
  std::vector<Index> active;
  Vector x, r = base;
  for (Index round = 0; round < 10 * a.cols() + 50; ++round) {
    Index worst = 0;
    if ((a * r).minCoeff(&worst) >= -rounding) break;
    active.push_back(worst);
    x.conservativeResize(std::ssize(active));
    x.tail(1).setZero();
    // Move towards the unconstrained solution; a weight that reaches zero on the way leaves.
    for (Index leaving = 0; leaving >= 0 && !active.empty();) {
      check_interruption();
      const Vector target = least_squares(a(active, Eigen::all).transpose(), -base);
      double t = 1;
      leaving = -1;
      for (Index k = 0; k < x.size(); ++k) {
        if (target[k] >= 0 || x[k] / (x[k] - target[k]) >= t) continue;
        t = x[k] / (x[k] - target[k]);
        leaving = k;
      }
      x += t * (target - x);
      if (leaving < 0) continue;
      x[leaving] = x[x.size() - 1];
      active[leaving] = active.back();
      active.pop_back();
      x.conservativeResize(std::ssize(active));
    }
    r = base + a(active, Eigen::all).transpose() * x;
  }
  return r.norm() > 100 * rounding ? r : Vector::Zero(r.size());
}

}  // namespace countmix
