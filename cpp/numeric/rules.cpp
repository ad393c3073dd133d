#include "numeric/rules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "numeric/lazy.hpp"
#include "numeric/linalg.hpp"

namespace countmix {
namespace {

Rule weightless_rule(Index n) {
  const std::vector<double> zeros(padded(n));
  return {n, zeros, std::vector<double>(padded(n), -1e300), zeros, zeros};
}

// The nodes are the eigenvalues of the Jacobi matrix, and the weights are 1 / (n h_{n-1}(x)^2).
Rule build_hermite(Index n) {
  Matrix jacobi = Matrix::Zero(n, n);
  for (Index k = 1; k < n; ++k) jacobi(k, k - 1) = std::sqrt(k);
  const Vector roots = spectrum(jacobi).values;
  Rule rule = weightless_rule(n);
  for (Index i = 0; i < n; ++i) {
    const double x = (roots[i] - roots[n - 1 - i]) / 2;  // exactly symmetric
    double previous = 0, current = 1;
    for (Index k = 1; k < n; ++k) {
      previous = std::exchange(current, (x * current - std::sqrt(k - 1) * previous) / std::sqrt(k));
    }
    rule.nodes[i] = x;
    rule.log_weights[i] = x * x / 2 - std::log(n) - 2 * std::log(std::abs(current));
    rule.last[i] = current;
    rule.next_to_last[i] = previous;
  }
  return rule;
}

// The rule's error is the integrand's Fourier transform at 2 pi / step. That is about the square of
// the transform at half the frequency, and just below there its phase is seen too.
Rule build_stretched(Index n, double reach) {
  constexpr double kStraight = 4, kPi = std::numbers::pi;
  const double end = kStraight * std::asinh(reach / kStraight), step = 2 * end / (n - 1);
  Rule rule = weightless_rule(n);
  for (Index i = 0; i < n; ++i) {
    const double t = (i * step - end) / kStraight;
    rule.nodes[i] = kStraight * std::sinh(t);
    rule.log_weights[i] = std::log(step * std::cosh(t) / std::sqrt(2 * kPi));
    rule.last[i] = std::cos(0.9 * kPi * i);
    rule.next_to_last[i] = std::sin(0.9 * kPi * i);
  }
  return rule;
}

}  // namespace

// The caches are never freed, since a daemon thread may still be fitting while the process exits.
const Rule& stretched_rule(Index rung, double reach) {
  constexpr Index kReaches = 32;  // 8, 8 sqrt(2), 16, ...
  static auto* const rules = new Lazy<Rule>[kStretchedRungs][kReaches];
  const double k = reach > 8 ? std::min(std::ceil(2 * std::log2(reach / 8)), kReaches - 1.0) : 0;
  return rules[rung][static_cast<Index>(k)].get(
      [&] { return build_stretched(Index{rung % 2 ? 56 : 40} << rung / 2, 8 * std::exp2(k / 2)); });
}

const Rule& hermite_rule(Index size) {
  static auto* const rules = new Lazy<Rule>[kMaxNodes + 1];
  return rules[size].get([&] { return build_hermite(size); });
}

}  // namespace countmix
