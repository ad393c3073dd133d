// Gram-Schmidt through the Gram matrix, repeated. One round resolves what is left of a column down
// to 1e-4 of its length. Any that falls short is replaced by that residual, computed from the rows,
// and the next round starts from there. So the accuracy is that of QR, while a well-conditioned
// design costs one pass and no copy, and coded factors stay coded.
#include "conditioning/basis.hpp"

#include <algorithm>
#include <numeric>

namespace countmix {
namespace {

// Squared lengths of a residual, relative to its column's.
constexpr double kWellConditioned = 1e-5, kResolved = 1e-8, kRounding = 1e-14,
                 kCodedRounding = 1e-10;
// A residual this much shorter than the terms that cancelled in it is rounding error.
constexpr double kCollinear = 1e-12;

Bordered gram_matrix(const Design& design, const RowFilter& filter, Workers& workers) {
  const Index size = design.width(), leading = design.diagonal_width();
  const Index rows = std::clamp((size - leading) * size / 2, kBlockRows, 32 * kBlockRows);
  return sum_blocks(workers, row_blocks(design.rows, rows), [&](Range block) {
    Bordered gram(size, leading);
    double weights[kTile];
    for_tiles(block, [&](Range tile) {
      for (Index i = 0; i < tile.size(); ++i) weights[i] = !filter || filter[tile.begin + i] > 0;
      design.add_gram(tile, weights, gram);
    });
    return gram;
  });
}

// Cholesky's method on the corner, one column at a time, projecting only on accepted columns.
class Elimination {
 public:
  Elimination(const Bordered& gram, const Flags& held) : leading_(gram.leading()) {
    const Vector inverse = held.head(leading_).select(0, gram.diagonal.cwiseInverse());
    const Index m = gram.size() - leading_;
    multipliers_ = gram.panel.leftCols(leading_) * inverse.asDiagonal();
    factor_ = gram.panel.rightCols(m);
    if (leading_ > 0) add_products(factor_, multipliers_, gram.panel.leftCols(leading_), -1);
  }

  // The squared length of column j's residual. Call in order, followed by `accept` or `reject`.
  double reduce(Index column) {
    const Index j = column - leading_, below = factor_.rows() - j;
    factor_.col(j).tail(below).noalias() -=
        factor_.bottomLeftCorner(below, j) * factor_.row(j).head(j).transpose();
    return factor_(j, j);
  }

  // The combination of columns that makes that residual.
  Vector residual(Index column) const {
    const Index j = column - leading_;
    Vector all = Vector::Unit(multipliers_.rows() + leading_, column);
    auto earlier = all.segment(leading_, j);
    earlier = -factor_.row(j).head(j).transpose();
    solve_upper(factor_.topLeftCorner(j, j), earlier);
    all.head(leading_) = -multipliers_.transpose() * all.tail(multipliers_.rows());
    return all;
  }

  void accept(Index column) {
    const Index j = column - leading_;
    factor_.col(j).tail(factor_.rows() - j) /= std::sqrt(factor_(j, j));
  }

  void reject(Index column) {
    const Index j = column - leading_;
    factor_.col(j).setZero();
    factor_.row(j).head(j).setZero();
    factor_(j, j) = 1;
  }

 private:
  const Index leading_;
  Matrix multipliers_, factor_;
};

// Coefficients of the original columns, for a combination of the working ones.
Vector in_original(const Basis& basis, Vector working) {
  if (basis.mix.size() == 0) return working;
  const Vector dense = working.tail(basis.mix.cols());
  working.tail(dense.size()).setZero();
  return working + basis.mix * dense;
}

// Returns the next mix, or nothing if the working columns are good as they are.
std::optional<Matrix> orthogonalise(Basis& basis, const Bordered& gram, const Flags& penalised) {
  const Index coded = basis.design.coded_width();
  Elimination elimination(gram, basis.held);
  Matrix mix = Matrix::Zero(gram.size(), basis.design.dense_width);
  bool good = true;
  for (Index j = gram.leading(); j < gram.size(); ++j) {
    check_interruption();
    const double left = elimination.reduce(j), whole = gram.on_diagonal(j);
    if (penalised[j]) mix(j, j - coded) = 1;
    if (basis.held[j] || penalised[j]) {
      elimination.reject(j);
      continue;
    }
    if (j < coded && left > kCodedRounding * whole) {
      elimination.accept(j);
      continue;
    }
    const Vector residual = in_original(basis, elimination.residual(j));
    const double length = std::sqrt(std::max(left, kRounding * whole));
    const double cancelled = residual.cwiseAbs().dot(basis.norms);
    if (j < coded || length <= kCollinear * cancelled) {
      basis.held[j] = true;
      basis.null.conservativeResize(gram.size(), basis.null.cols() + 1);
      basis.null.rightCols(1) = residual;
    } else {
      mix.col(j - coded) = residual / length;
      good &= left > kWellConditioned * whole;
    }
    !basis.held[j] && left > kResolved* whole ? elimination.accept(j) : elimination.reject(j);
  }
  return good ? std::nullopt : std::optional(std::move(mix));
}

}  // namespace

Flags reference_levels(const Design& design) {
  return Eigen::Map<const Eigen::Array<Index, Eigen::Dynamic, 1>>(design.positions.data(),
                                                                  design.width()) < 0;
}

Basis find_basis(const Design& design, const Flags& unused, const RowFilter& filter,
                 Workers& workers) {
  Basis basis{design, {}, {}, {}, Matrix(design.width(), 0), Vector(design.width())};
  Bordered gram = gram_matrix(design, filter, workers);
  for (Index j = 0; j < design.width(); ++j) basis.norms[j] = std::sqrt(gram.on_diagonal(j));
  Flags penalised = Flags::Zero(design.width());
  for (const PenalisedColumn& own : design.penalised)
    penalised[design.coded_width() + own.column] = true;
  basis.empty = basis.norms.array() == 0 && !unused && !penalised;
  basis.held = basis.empty || unused;
  for (int round = 0; round < 8; ++round) {
    std::optional<Matrix> mix = orthogonalise(basis, gram, penalised);
    if (!mix) break;
    basis.mix = std::move(*mix);
    basis.design = design;  // frees the last round's copy first
    basis.design = design.mixed(basis.mix, workers);
    gram = gram_matrix(basis.design, filter, workers);
  }
  return basis;
}

Sparse Basis::to_original() const {
  Entries entries;
  for (Index j = 0, coded = design.coded_width(); j < design.width(); ++j) {
    if (held[j]) continue;
    if (j < coded || mix.size() == 0) {
      entries.emplace_back(j, j, 1);
      continue;
    }
    for (Index i = 0; i < design.width(); ++i) {
      if (mix(i, j - coded) != 0) entries.emplace_back(i, j, mix(i, j - coded));
    }
  }
  return sparse_from(design.width(), design.width(), entries);
}

// Gauss-Jordan elimination on the null space, from the user's last column to the first.
Aliases find_aliases(const Basis& basis) {
  constexpr double kNegligible = 1e-9;  // an entry's share of its null vector
  const Index width = basis.design.width(), count = basis.null.cols();
  Matrix null = basis.norms.asDiagonal() * basis.null;
  const auto tidy = [&](Index k) {
    null.col(k) /= null.col(k).cwiseAbs().maxCoeff();
    null.col(k) = (null.col(k).array().abs() < kNegligible).select(0, null.col(k));
  };
  std::vector<Index> order(count > 0 ? width : 0), pivots;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater{}, [&](Index j) { return basis.design.positions[j]; });
  for (Index k = 0; k < count; ++k) tidy(k);
  for (const Index j : order) {
    const Index k = std::ssize(pivots);
    Index best = 0;
    if (k == count || null.row(j).tail(count - k).cwiseAbs().maxCoeff(&best) == 0) continue;
    check_interruption();
    null.col(k).swap(null.col(k + best));
    for (Index other = 0; other < count; ++other) {
      if (other == k || null(j, other) == 0) continue;
      null.col(other) -= null(j, other) / null(j, k) * null.col(k);
      tidy(other);
    }
    pivots.push_back(j);
  }

  Flags dropped = basis.empty;
  Entries null_entries, projection;
  Index columns = 0;
  for (const Index pivot : pivots) {
    dropped[pivot] = true;
    for (Index i = 0; i < width; ++i) {
      if (null(i, columns) == 0) continue;
      const double entry =
          null(i, columns) / null(pivot, columns) * basis.norms[pivot] / basis.norms[i];
      null_entries.emplace_back(i, columns, entry);
      if (i != pivot) projection.emplace_back(i, pivot, -entry);
    }
    ++columns;
  }
  for (Index j = 0; j < width; ++j) {
    if (basis.empty[j]) null_entries.emplace_back(j, columns++, 1);
    if (!dropped[j]) projection.emplace_back(j, j, 1);
  }
  return {dropped, sparse_from(width, columns, null_entries),
          sparse_from(width, width, projection)};
}

}  // namespace countmix
