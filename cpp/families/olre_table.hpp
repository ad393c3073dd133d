// What exact integration adds to a row's peak, as piecewise polynomials.
//
// With lambda = e^t at the mode, the log-likelihood is the peak of row_mode.hpp plus
//
//     K = log E exp(-lambda (e^d - 1 - d)),   d ~ N(0, v).
//
// For fixed v, K and every derivative in eta beyond the peak's slope depend on u = eta + v y
// alone. Pieces are one unit wide up to u + log v = 4 and a quarter of an octave beyond, where the
// functions vary with log u. Each is built when a row first lands in it, so few rows pay for few.
#pragma once

#include <array>

#include "numeric/lazy.hpp"
#include "numeric/pack.hpp"

namespace countmix {

class OlreTable {
 public:
  enum Function { kMode, kCorrection, kSlopeCorrection, kSecond, kThird, kFourth };
  static constexpr Index kStride = padded(6);

  explicit OlreTable(double v);

  // out[i * kStride + function] for `count` values of u, a whole number of packs.
  void look_up(const double* u, Index count, double* out) const;

 private:
  static constexpr int kTerms = 10;
  static constexpr int kUniformPieces = 160, kPieces = kUniformPieces + 4 * 64;
  using Piece = std::array<std::array<Pack, kStride / kLanes>, kTerms>;

  Piece build(int piece) const;

  double v_, origin_;  // x = u - origin_ is 4 where the spacing changes
  std::array<Lazy<Piece>, kPieces> pieces_;
};

}  // namespace countmix
