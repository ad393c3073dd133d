#include <Eigen/SparseCholesky>
#include <algorithm>

#include "effects/schur.hpp"

namespace countmix {
namespace {

class SparseSchur final : public Schur {
 public:
  SparseSchur(Sparse pattern, double operations)
      : matrix_(std::move(pattern)), operations_(operations) {}

  void take_column(Index column, double* work) override {
    for (Sparse::InnerIterator it(matrix_, column); it; ++it)
      it.valueRef() = std::exchange(work[it.row()], 0);
  }

  bool factor() override {
    // The work takes the solver with it, so after an interruption the next call makes another.
    solver_ = interruptibly(operations_, [solver = std::move(solver_), matrix = matrix_]() mutable {
      if (!solver) {
        solver = std::make_unique<Factor>();
        solver->analyzePattern(matrix);
      }
      solver->factorize(matrix);
      return std::move(solver);
    });
    return solver_->info() == Eigen::Success && (solver_->vectorD().array() > 0).all();
  }

  double log_determinant() const override { return solver_->vectorD().array().log().sum(); }
  void solve(Eigen::Ref<Vector> right) const override { right = solver_->solve(Vector(right)); }

  // Takahashi's recurrence, from the last column backwards: with l the column of L below the
  // diagonal, z = -Z l and Z_jj = 1 / d_j - l' z. It needs Z only where L has entries.
  void invert() override {
    const Sparse& lower = solver_->matrixL().nestedExpression();
    const int *starts = lower.outerIndexPtr(), *rows = lower.innerIndexPtr();
    const double* l = lower.valuePtr();
    inverse_ = lower;
    inverse_diagonal_ = solver_->vectorD().cwiseInverse();
    double* z = inverse_.valuePtr();
    std::vector<int> place(lower.rows(), -1);
    for (Index j = lower.cols() - 1; j >= 0; --j) {
      constexpr int kLongColumn = 100;
      const int begin = starts[j], end = starts[j + 1];
      if (end - begin > kLongColumn) check_interruption();
      for (int a = begin; a < end; ++a) {
        place[rows[a]] = a;
        z[a] = -inverse_diagonal_[rows[a]] * l[a];
      }
      for (int a = begin; a < end; ++a) {
        for (int entry = starts[rows[a]]; entry < starts[rows[a] + 1]; ++entry) {
          const int b = place[rows[entry]];
          if (b < begin || b >= end) continue;
          z[b] -= z[entry] * l[a];
          z[a] -= z[entry] * l[b];
        }
      }
      for (int a = begin; a < end; ++a) inverse_diagonal_[j] -= l[a] * z[a];
    }
  }

  double inverse_at(Index row, Index column) const override {
    const auto& moved = solver_->permutationP().indices();
    const auto [j, i] = std::minmax(moved[row], moved[column]);
    return i == j ? inverse_diagonal_[i] : inverse_.coeff(i, j);
  }

  void times_inverse(std::span<const int> effects, Index height, const double* left, double* out,
                     double* diagonal) const override {
    times_inverse_of(*this, effects, height, left, out, diagonal);
  }

 private:
  using Factor = Eigen::SimplicialLDLT<Sparse>;

  Sparse matrix_, inverse_;
  const double operations_;
  Vector inverse_diagonal_;
  std::unique_ptr<Factor> solver_;
};

// How many operations factoring would take. Eigen's own analysis allocates the factor before it can
// be asked; this walks the elimination tree, and stops once it is past `budget`.
double factoring_cost(const Sparse& lower, double budget) {
  Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int> order;
  Eigen::AMDOrdering<int>()(lower.selfadjointView<Eigen::Lower>(), order);
  Sparse upper(lower.rows(), lower.cols());
  upper.selfadjointView<Eigen::Upper>() =
      lower.selfadjointView<Eigen::Lower>().twistedBy(order.inverse());
  std::vector<Index> parent(lower.rows(), -1), seen_in = parent, entries(lower.rows(), 0);
  double operations = 0;  // the sum of squares of the factor's column counts
  for (Index k = 0; k < upper.cols() && operations <= budget; ++k) {
    seen_in[k] = k;
    for (Sparse::InnerIterator it(upper, k); it; ++it) {
      for (Index i = it.row(); std::exchange(seen_in[i], k) != k; i = parent[i]) {
        if (parent[i] < 0) parent[i] = k;
        operations += static_cast<double>(2 * entries[i]++ + 1);
      }
    }
  }
  return operations;
}

}  // namespace

std::unique_ptr<Schur> sparse_schur(Index size, const Schur::Pattern& pattern,
                                    double most_operations, Workers& workers) {
  const double order = static_cast<double>(size);
  // The operations are the sum of squares of the factor's column counts.
  const double most_entries =
      std::min(order * order / 10, std::sqrt(order * most_operations) + order);
  Sparse lower(size, size);
  std::vector<int> rows, seen_in(size, -1);
  for (int column = 0; column < size; ++column) {
    rows.assign(1, column);
    pattern(column, rows);
    std::erase_if(rows, [&](int row) { return std::exchange(seen_in[row], column) == column; });
    std::ranges::sort(rows);
    lower.startVec(column);
    for (const int row : rows) lower.insertBack(row, column) = 0;
    const auto entries = static_cast<double>(lower.data().size());
    if (entries > most_entries) return nullptr;
    workers.check();
  }
  lower.finalize();
  const double operations = factoring_cost(lower, most_operations);
  if (operations > most_operations) return nullptr;
  return std::make_unique<SparseSchur>(std::move(lower), operations);
}

}  // namespace countmix
