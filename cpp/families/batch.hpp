// The arrays through which likelihoods talk to families.
//
// Notation, here and throughout the core:
//   eta    log of the count part's rate                e in the name of a derivative
//   zeta   logit of a zero                             z
//   phi    the family's own parameter, >= 0            p, if all rows share it
//   omega  its linear predictor, if it differs by row  p in that case
// so `eep` is the third derivative of a row's log-likelihood, twice in eta and once in phi.
// Families use these names. Likelihoods ask by role, and so serve any list of predictors.
#pragma once

#include <algorithm>
#include <array>

#include "data/predictor.hpp"
#include "numeric/linalg.hpp"

namespace countmix {

// How much of a row's log-likelihood is wanted. Each includes those before it.
enum class Depth {
  kValue,
  kMode,     // first and second derivatives in eta and zeta
  kHessian,  // every first and second derivative
  kLaplace,  // the derivatives of the second ones in eta and zeta
};

class RowBatch {
 public:
  explicit RowBatch(Index capacity) : storage_(padded(capacity) + 8, kArrays) {}
  RowBatch(const RowBatch&) = delete;

  // Gives harmless inputs to the lanes between `count` and the end of its last pack.
  void pad(Index count) {
    for (double* values : {y, log_y, eta, zeta, omega})
      std::fill(values + count, values + padded(count), 0.0);
  }

  double* input(Role a) const { return eta + a * stride(); }
  double* first(Role a) const { return e + a * stride(); }
  double* second(Role a, Role b) const {
    return std::max(a, b) == kDispersion ? ep + std::min(a, b) * stride() : ee + (a + b) * stride();
  }
  // The first two roles are those of random effects.
  double* third(Role a, Role b, Role c) const {
    return c == kDispersion ? eep + (a + b) * stride() : eee + (a + b + c) * stride();
  }
  double* after_slope(Role a) const { return after_e + a * stride(); }

 private:
  static constexpr Index kArrays = 27;
  Index stride() const { return storage_.rows(); }
  double* next() { return storage_.col(taken_++).data(); }

  Matrix storage_;
  Index taken_ = 0;

 public:
  // The accessors above rely on this order. A derivative is filled if the model has its roles.
  double *const y = next(), *const log_y = next();
  double *const eta = next(), *const zeta = next(), *const omega = next();
  double* const phi = next();  // the parameter that omega gives
  double* const value = next();
  double *const e = next(), *const z = next(), *const p = next();
  double *const ee = next(), *const ez = next(), *const zz = next();
  double *const ep = next(), *const zp = next(), *const pp = next();
  double *const eee = next(), *const eez = next(), *const ezz = next(), *const zzz = next();
  double *const eep = next(), *const ezp = next(), *const zzp = next();
  // A term that is added to the value, but left out of the search for modes and their curvature.
  // Only the joint Laplace approximation of row effects has one.
  double* const after = next();
  double *const after_e = next(), *const after_z = next(), *const after_p = next();
};

}  // namespace countmix
