// The precision of the remaining effects once the leading grouping's are eliminated. It is factored
// densely or sparsely, as its fill decides.
#pragma once

#include <functional>
#include <memory>

#include "numeric/linalg.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

class Schur {
 public:
  // Appends the rows of a column's entries on and below the diagonal, in any order and repeated.
  using Pattern = std::function<void(Index column, std::vector<int>& rows)>;
  virtual ~Schur() = default;

  // Takes a column's entries out of `work`, which is left all zero. Safe for distinct columns at
  // once.
  virtual void take_column(Index column, double* work) = 0;
  virtual bool factor() = 0;
  virtual double log_determinant() const = 0;
  virtual void solve(Eigen::Ref<Vector> right) const = 0;

  // Finds the inverse's entries within the pattern, for `inverse_at`.
  virtual void invert() = 0;
  // out[k] = inverse(rows[k], column), for rows on or below the diagonal.
  virtual void inverse_at(const int* rows, Index count, Index column, double* out) const = 0;
};

std::unique_ptr<Schur> dense_schur(Index size, Workers& workers);
// Null if factoring would take more than so many operations.
std::unique_ptr<Schur> sparse_schur(Index size, const Schur::Pattern& pattern,
                                    double most_operations, Workers& workers);

}  // namespace countmix
