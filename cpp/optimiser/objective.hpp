// What the optimiser needs of a log-likelihood.
#pragma once

#include <cmath>
#include <optional>

#include "numeric/bordered.hpp"

namespace countmix {

// The log-likelihood of some rows, with its derivatives. Blocks, batches and partitions all add up
// through this.
struct Sums {
  double value = 0;
  Vector gradient;
  Bordered hessian;

  Sums& operator+=(const Sums& other) {
    value += other.value;
    gradient += other.gradient;
    hessian += other.hessian;
    return *this;
  }
};

// What an approximate log-likelihood lacks of the exact one, as it estimates that itself.
struct ApproximationError {
  double loglik = 0;
  Vector gradient;  // empty if there is no estimate
  // For each random effect, how much smaller the error would be if that were the exact one.
  Vector gains;
};

class Objective {
 public:
  enum class Purpose { kSteps, kErrors };

  virtual ~Objective() = default;

  // The value is -inf where theta is impossible. The Hessian may be left to `add_hessian`.
  virtual Sums evaluate(const Vector& theta) = 0;
  // Called on the latest evaluation, if the optimiser keeps it.
  virtual void add_hessian(const Vector&, Sums&) {}
  // If false, the Hessian is only a guess at the scales, and the optimiser finds the real one.
  virtual bool exact_hessian() const { return true; }
  // As `add_hessian`. Returns how many leading parameters have a block in it that is good enough
  // for this purpose, so that only the others need to be found by differences.
  virtual Index add_known_hessian(const Vector& theta, Sums& sums, Purpose) {
    add_hessian(theta, sums);
    return 0;
  }
  virtual ApproximationError error(const Vector& /*theta*/) { return {}; }
  // How far rounding and integration error can move a value of this size.
  virtual double noise(double value) const { return 1e-13 * (100 + std::abs(value)); }
  // How far an inner iteration's tolerance can move the gradient, in standard errors.
  virtual double gradient_noise() const { return 0; }
  // The largest fraction of `step` that is worth trying.
  virtual double reach(const Vector& /*theta*/, const Vector& /*step*/) const { return 1; }
};

// Passes everything on to another objective; a base for those that change a part of it.
class ForwardingObjective : public Objective {
 public:
  explicit ForwardingObjective(Objective& inner) : inner_(inner) {}
  Sums evaluate(const Vector& theta) override { return inner_.evaluate(theta); }
  void add_hessian(const Vector& theta, Sums& sums) override { inner_.add_hessian(theta, sums); }
  bool exact_hessian() const override { return inner_.exact_hessian(); }
  double noise(double value) const override { return inner_.noise(value); }
  double gradient_noise() const override { return inner_.gradient_noise(); }
  double reach(const Vector& theta, const Vector& step) const override {
    return inner_.reach(theta, step);
  }

 protected:
  Objective& inner_;
};

// A convex set of parameters with flat edges.
class Region {
 public:
  struct Exit {
    double share;   // of the way
    Vector normal;  // of the edge, outwards
  };

  virtual ~Region() = default;
  // Where the straight way between two points first leaves the region, if it does.
  virtual std::optional<Exit> first_exit(const Vector& from, const Vector& to) const = 0;
};

struct Constraints {
  Flags held;          // these keep their starting values
  Index bounded = -1;  // this one, if any, stays >= 0
  // It steps on the scale of log(theta + shift), where a log-likelihood is nearly quadratic in a
  // variance and zero is an ordinary point.
  double shift = 1;
  const Region* region = nullptr;  // which theta stays in, if there is one
};

struct Goal {
  double tolerance;          // on the Newton decrement
  bool true_hessian = true;  // false if an estimate of it will do at the end
  // A last step that moves nothing by more than this is taken unseen: the quadratic model then
  // gives the value, and the Hessian changes by about this fraction.
  double negligible_step = 0;
};

struct Maximum {
  Vector theta;
  Sums sums;
  bool converged = false;
  int iterations = 0;
  double decrement = 0;  // g' H^-1 g: the squared distance to the maximum in standard errors
  std::vector<Vector> edges = {};  // the normals of the region's edges on which it lies
};

}  // namespace countmix
