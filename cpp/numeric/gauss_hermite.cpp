#include "numeric/gauss_hermite.hpp"

#include <cmath>

#include "numeric/lazy.hpp"
#include "numeric/linalg.hpp"

namespace countmix {
namespace {

// The nodes are the eigenvalues of the Jacobi matrix, and the weights are 1 / (n h_{n-1}(x)^2).
HermiteRule build_rule(Index n) {
  Matrix jacobi = Matrix::Zero(n, n);
  for (Index k = 1; k < n; ++k) jacobi(k, k - 1) = std::sqrt(k);
  const Vector roots = spectrum(jacobi).values;
  const std::vector<double> zeros(padded(n));
  HermiteRule rule{n, zeros, std::vector<double>(padded(n), -1e300), zeros, zeros};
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

}  // namespace

const HermiteRule& hermite_rule(Index size) {
  static Lazy<HermiteRule> rules[kMaxNodes + 1];
  return rules[size].get([&] { return build_rule(size); });
}

}  // namespace countmix
