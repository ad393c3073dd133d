// Polynomial interpolation of several functions at once, which lie in the lanes of packs.
#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "numeric/pack.hpp"

namespace countmix {

// Interpolation at the N Chebyshev points of [-1, 1]. Its two transforms work in place, on N packs
// that lie `stride` apart.
template <int N>
class Chebyshev {
 public:
  static const Chebyshev& rule() {
    static const Chebyshev instance;
    return instance;
  }

  double node(int i) const { return nodes_[i]; }

  // From values at the nodes to the coefficients of the Chebyshev polynomials T_k.
  void analyse(Pack* values, Index stride) const { apply(analysis_, values, stride); }

  // From those coefficients to the coefficients of powers.
  void expand(Pack* coefficients, Index stride) const { apply(powers_, coefficients, stride); }

 private:
  using Transform = std::array<std::array<double, N>, N>;

  Chebyshev() {
    for (int i = 0; i < N; ++i) {
      const double angle = std::numbers::pi * (i + 0.5) / N;
      nodes_[i] = std::cos(angle);
      for (int k = 0; k < N; ++k) analysis_[k][i] = (k ? 2.0 : 1.0) / N * std::cos(k * angle);
    }
    // T_k = 2 x T_(k-1) - T_(k-2), from T_0 = 1 and T_1 = x.
    for (int k = 0; k < N; ++k) {
      if (k < 2) {
        powers_[k][k] = 1;
        continue;
      }
      for (int j = 0; j <= k; ++j)
        powers_[j][k] = (j ? 2 * powers_[j - 1][k - 1] : 0) - powers_[j][k - 2];
    }
  }

  static void apply(const Transform& transform, Pack* packs, Index stride) {
    Pack result[N] = {};
    for (int i = 0; i < N; ++i) {
#pragma GCC unroll 16
      for (int k = 0; k < N; ++k) result[k] += transform[k][i] * packs[i * stride];
    }
    for (int k = 0; k < N; ++k) packs[k * stride] = result[k];
  }

  std::array<double, N> nodes_{};
  Transform analysis_{};
  Transform powers_{};  // powers_[j][k] is the coefficient of x^j in T_k
};

// A polynomial on the square [-1, 1]^2, with kTermsX powers of x and kTermsY powers of y. Terms of
// a total degree of kTermsX or more are dropped: they are as small as the interpolation's error.
template <int kTermsX, int kTermsY>
class ChebyshevPatch {
 public:
  using Grid = std::array<Pack, kTermsY * kTermsX>;  // x varies fastest

  // The largest Chebyshev coefficients at the edge of those kept, which estimate the error. Each
  // counts against the variable in which it has the higher degree.
  struct Error {
    Pack in_x{}, in_y{};
  };

  // Interpolates values at the Chebyshev points.
  Error fit(Grid grid) {
    const auto& rule_x = Chebyshev<kTermsX>::rule();
    const auto& rule_y = Chebyshev<kTermsY>::rule();
    for (int j = 0; j < kTermsY; ++j) rule_x.analyse(&grid[j * kTermsX], 1);
    if constexpr (kTermsY > 1) {
      for (int i = 0; i < kTermsX; ++i) rule_y.analyse(&grid[i], kTermsX);
    }
    const Error error = truncate(grid);
    for (int j = 0; j < kTermsY; ++j) rule_x.expand(&grid[j * kTermsX], 1);
    if constexpr (kTermsY > 1) {
      for (int i = 0; i < kTermsX; ++i) rule_y.expand(&grid[i], kTermsX);
    }
    for (int j = 0; j < kTermsY; ++j) {
      for (int i = 0; i < terms_with(j); ++i) powers_[first_with(j) + i] = grid[j * kTermsX + i];
    }
    return error;
  }

  // By Horner's rule in x, within Horner's rule in y.
  COUNTMIX_INLINE Pack operator()(double x, double y) const {
    Pack total{};
#pragma GCC unroll 16
    for (int j = kTermsY - 1; j >= 0; --j) {
      const Pack* row = &powers_[first_with(j)];
      Pack in_x = row[terms_with(j) - 1];
#pragma GCC unroll 16
      for (int i = terms_with(j) - 2; i >= 0; --i) in_x = in_x * x + row[i];
      total = j == kTermsY - 1 ? in_x : total * y + in_x;
    }
    return total;
  }

 private:
  // How many terms have y^j, and where they start.
  static constexpr int terms_with(int j) { return kTermsX - j; }
  static constexpr int first_with(int j) { return j * kTermsX - j * (j - 1) / 2; }

  static Error truncate(Grid& coefficients) {
    Error error;
    for (int j = 0; j < kTermsY; ++j) {
      for (int i = 0; i < kTermsX; ++i) {
        Pack& coefficient = coefficients[j * kTermsX + i];
        const bool is_last_in_y = j > 0 && j == kTermsY - 1;
        if (i >= terms_with(j) - 1 || is_last_in_y) {
          Pack& largest = i > j ? error.in_x : error.in_y;
          largest = max(largest, abs(coefficient));
        }
        if (i >= terms_with(j)) coefficient = Pack{};
      }
    }
    return error;
  }

  Pack powers_[kTermsY * kTermsX - kTermsY * (kTermsY - 1) / 2];
};

}  // namespace countmix
