// The arrays through which likelihoods talk to families.
//
// Notation, here and throughout the core:
//   eta   log of the count part's rate          e in the name of a derivative
//   phi   the family's own parameter, >= 0      p
//   zeta  logit of a structural zero            z
// so `eep` is the third derivative of a row's log-likelihood, twice in eta and once in phi.
#pragma once

#include <algorithm>
#include <array>

#include "numeric/linalg.hpp"

namespace countmix {

// How much of a row's log-likelihood is wanted. Each includes those before it.
enum class Depth {
  kValue,
  kMode,     // e, ee
  kHessian,  // every first and second derivative
  kLaplace,  // eee, eep, eez
};

class RowBatch {
 public:
  explicit RowBatch(Index capacity) : storage_(padded(capacity) + 8, kArrays) {
    Index k = 0;
    for (double** array : std::array<double**, kArrays>{
             &y,   &log_y, &eta, &zeta, &value, &e,   &ee,    &eee,     &p,       &pp,     &ep,
             &eep, &z,     &zz,  &ez,   &pz,    &eez, &after, &after_e, &after_p, &after_z}) {
      *array = storage_.col(k++).data();
    }
  }
  RowBatch(const RowBatch&) = delete;

  // Gives harmless inputs to the lanes between `count` and the end of its last pack.
  void pad(Index count) {
    for (double* input : {y, log_y, eta, zeta})
      std::fill(input + count, input + padded(count), 0.0);
  }

  double *y, *log_y, *eta, *zeta;
  double *value, *e, *ee, *eee;
  double *p, *pp, *ep, *eep;       // filled if the family has a parameter
  double *z, *zz, *ez, *pz, *eez;  // filled under zero inflation
  // A term that is added to the value, but left out of the search for modes and their curvature.
  // Only the joint Laplace approximation of row effects has one.
  double *after, *after_e, *after_p, *after_z;

 private:
  static constexpr std::size_t kArrays = 21;
  Matrix storage_;
};

}  // namespace countmix
