#include "numeric/linalg.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>

namespace countmix {

bool cholesky(Eigen::Ref<Matrix> matrix) {
  const Eigen::LLT<Eigen::Ref<Matrix>> factor(matrix);
  return factor.info() == Eigen::Success && matrix.diagonal().allFinite();
}

void solve_lower(const Eigen::Ref<const Matrix>& lower, Eigen::Ref<Matrix> right) {
  if (right.size() == 0) return;
  const auto triangle = lower.triangularView<Eigen::Lower>();
  right.cols() == 1 ? triangle.solveInPlace(right.col(0)) : triangle.solveInPlace(right);
}

void solve_upper(const Eigen::Ref<const Matrix>& lower, Eigen::Ref<Matrix> right) {
  if (right.size() == 0) return;
  const auto triangle = lower.transpose().triangularView<Eigen::Upper>();
  right.cols() == 1 ? triangle.solveInPlace(right.col(0)) : triangle.solveInPlace(right);
}

Spectrum spectrum(const Matrix& lower) {
  if (lower.size() == 0) return {};
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(lower);
  return {solver.eigenvalues(), solver.eigenvectors()};
}

Vector least_squares(const Matrix& a, const Vector& b) { return a.colPivHouseholderQr().solve(b); }

Sparse sparse_from(Index rows, Index columns, const Entries& entries) {
  Sparse matrix(rows, columns);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

Sparse product(const Sparse& a, const Sparse& b) { return a * b; }

}  // namespace countmix
