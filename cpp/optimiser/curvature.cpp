#include "optimiser/curvature.hpp"

namespace countmix {
namespace {

// R, upper triangular, with R R' the inverse of the (repaired) information. Held entries get 1.
Matrix whitening(const Bordered& hessian, const Flags& held) {
  Matrix root = BorderedFactor(-hessian, held).inverse_root();
  root.diagonal() = held.select(1, root.diagonal());
  return root;
}

// R^-T M R^-1
Matrix unwhitened(const Matrix& root, Matrix whitened) {
  const Matrix lower = root.transpose();
  solve_lower(lower, whitened);
  whitened.transposeInPlace();
  solve_lower(lower, whitened);
  return whitened;
}

// By forward differences of the gradient, along directions that `guess` makes orthonormal, so that
// correlated parameters cost no accuracy. The block of the first `known` parameters is taken from
// `sums`; R is triangular, so their directions involve no others. `step` is in standard errors.
Bordered differenced_hessian(Objective& objective, const Vector& theta, const Sums& sums,
                             Index known, const Bordered& guess, const Constraints& constraints,
                             double step = 3e-5) {
  const Matrix root = whitening(guess, constraints.held);
  const Index size = theta.size(), b = constraints.bounded;
  // Those shrink as the data grow, and the step must stay above rounding.
  const double noise_scale =
      std::max(1e4 * std::sqrt(objective.noise(0)), 1e6 * objective.gradient_noise());
  const double length = step * std::max({1.0, 0.01 * std::sqrt(std::abs(sums.value)), noise_scale});
  Matrix whitened = Matrix::Zero(size, size);
  for (Index k = known; k < size; ++k) {
    if (constraints.held[k]) continue;
    const double h = b >= 0 && root(b, k) < 0 ? -length : length;
    const Sums moved = objective.evaluate(theta + h * root.col(k));
    if (!std::isfinite(moved.value)) return guess;
    whitened.col(k) =
        root.transpose() * constraints.held.select(0, moved.gradient - sums.gradient) / h;
  }
  whitened.bottomLeftCorner(size - known, known) =
      whitened.topRightCorner(known, size - known).transpose();
  const Vector is_free = (!constraints.held.head(known)).cast<double>();
  const Matrix directions = is_free.asDiagonal() * root.topLeftCorner(known, known);
  whitened.topLeftCorner(known, known) =
      directions.transpose() * sums.hessian.dense().topLeftCorner(known, known) * directions;
  return Bordered(unwhitened(root, 0.5 * (whitened + whitened.transpose())));
}

}  // namespace

Sums evaluate_with_hessian(Objective& objective, const Vector& theta,
                           const Constraints& constraints) {
  Sums sums = objective.evaluate(theta);
  if (!std::isfinite(sums.value)) return sums;
  const Index known = objective.add_known_hessian(theta, sums, Objective::Purpose::kErrors);
  if (objective.exact_hessian()) return sums;
  // The guess may be poor here, so extrapolate from two steps to cancel the first-order error.
  const auto with_step = [&](double step) {
    return differenced_hessian(objective, theta, sums, known, sums.hessian, constraints, step)
        .dense();
  };
  sums.hessian = Bordered(Matrix(2 * with_step(2e-4) - with_step(4e-4)));
  return sums;
}

void Differenced::add_hessian(const Vector& theta, Sums& sums) {
  const Index known = inner_.add_known_hessian(theta, sums, Purpose::kErrors);
  sums.hessian = differenced_hessian(inner_, theta, sums, known, guess_, constraints_);
}

void Secant::add_hessian(const Vector& theta, Sums& sums) {
  constexpr int kRefreshAfter = 12;
  if (information_.size() > 0 && ++age_ < kRefreshAfter) {
    const Vector s = theta - theta_, y = constraints_.held.select(0, gradient_ - sums.gradient);
    const Vector predicted = information_ * s;
    const double expected = s.dot(predicted), seen = s.dot(y);
    if (expected > 0) {
      // Powell's damping keeps the matrix positive definite where the objective is not concave.
      const double mix = seen >= 0.2 * expected ? 1 : 0.8 * expected / (expected - seen);
      const Vector damped = mix * y + (1 - mix) * predicted;
      information_ += damped * damped.transpose() / s.dot(damped) -
                      predicted * predicted.transpose() / expected;
    }
  } else {
    const Index known = inner_.add_known_hessian(theta, sums, Purpose::kSteps);
    const Bordered hessian =
        differenced_hessian(inner_, theta, sums, known, sums.hessian, constraints_);
    const Index size = theta.size();
    information_ = unwhitened(whitening(hessian, constraints_.held), Matrix::Identity(size, size));
    age_ = 0;
  }
  theta_ = theta;
  gradient_ = sums.gradient;
  sums.hessian = Bordered(Matrix(-information_));
}

}  // namespace countmix
