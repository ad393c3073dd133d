#include "numeric/sparse_factor.hpp"

#include <algorithm>

#include "numeric/interruption.hpp"

namespace countmix {
namespace {

using Panel = Eigen::Map<Matrix>;

// With more multiplications than this, Eigen's packed products beat plain loops.
constexpr Index kLargeProduct = 2000;

bool is_large(Index below, Index width) {
  return width > 2 && below * below * width > kLargeProduct;
}

COUNTMIX_INLINE void subtract_multiple(double* __restrict out, double factor, const double* values,
                                       Index count) {
  for (Index i = 0; i < count; ++i) out[i] -= factor * values[i];
}

// Overwrites a panel with its columns of L, and leaves D on the diagonal.
COUNTMIX_INLINE void factor_panel(double* panel, Index height, Index width, double* pivots) {
  for (Index j = 0; j < width; ++j) {
    double* column = panel + j * height;
    for (Index k = 0; k < j; ++k) {
      const double* earlier = panel + k * height;
      subtract_multiple(column + j, earlier[j] * pivots[k], earlier + j, height - j);
    }
    pivots[j] = column[j];
    const double inverse = 1 / pivots[j];
    for (Index i = j + 1; i < height; ++i) column[i] *= inverse;
  }
}

}  // namespace

// The children's blocks are on top of the stack, in their order.
COUNTMIX_INLINE void SparseFactor::gather_children(const Supernode& node, double* panel,
                                                   double* update) {
  const std::vector<Supernode>& nodes = pattern_.supernodes;
  Index waiting = 0;
  for (int c = node.first_child; c >= 0; c = nodes[c].next_sibling)
    waiting += Index{nodes[c].below()} * nodes[c].below();
  const double* block = stack_.data() + std::ssize(stack_) - waiting;
  for (int c = node.first_child; c >= 0; c = nodes[c].next_sibling) {
    const int* rows = pattern_.rows_in_parent.data() + nodes[c].rows;
    const Index count = nodes[c].below();
    for (Index b = 0; b < count; ++b, block += count) {
      const Index column = rows[b];
      const bool is_own = column < node.width;
      double* to =
          is_own ? panel + column * node.height : update + (column - node.width) * node.below();
      const Index top = is_own ? 0 : node.width;
      for (Index a = b; a < count; ++a) to[rows[a] - top] += block[a];
    }
  }
  stack_.resize(stack_.size() - waiting);
}

bool SparseFactor::factor(Index negative_pivots) {
  pivots_.resize(pattern_.size());
  stack_.clear();
  for (const Supernode& node : pattern_.supernodes) {
    const Index width = node.width, height = node.height, below = node.below();
    double *panel = &factor_[node.entries], *pivots = &pivots_[node.first];
    block_.assign(below * below, 0.0);
    gather_children(node, panel, block_.data());
    factor_panel(panel, height, width, pivots);
    if (is_large(below, width)) {
      check_interruption();
      scaled_.resize(below * width);
      const auto lower = Panel(panel, height, width).bottomRows(below);
      Panel scaled(scaled_.data(), below, width);
      scaled = lower * pivots_.segment(node.first, width).asDiagonal();
      Panel(block_.data(), below, below).triangularView<Eigen::Lower>() -=
          scaled * lower.transpose();
    } else {
      for (Index j = 0; j < width; ++j) {
        const double* column = panel + j * height + width;
        for (Index b = 0; b < below; ++b)
          subtract_multiple(&block_[b * below + b], column[b] * pivots[j], column + b, below - b);
      }
    }
    stack_.insert(stack_.end(), block_.begin(), block_.end());
  }
  const auto pivots = pivots_.array();
  return pivots.allFinite() && (pivots != 0).all() && (pivots < 0).count() == negative_pivots;
}

double SparseFactor::log_determinant() const { return pivots_.array().abs().log().sum(); }

void SparseFactor::substitute_back(Vector& x) const {
  for (auto node = pattern_.supernodes.rbegin(); node != pattern_.supernodes.rend(); ++node) {
    const int* rows = pattern_.rows.data() + node->rows;
    double* own = &x[node->first];
    for (Index j = node->width - 1; j >= 0; --j) {
      const double* column = &factor_[node->entries + j * node->height];
      double total = own[j];
      for (Index a = 0; a < node->below(); ++a) total -= column[node->width + a] * x[rows[a]];
      for (Index i = j + 1; i < node->width; ++i) total -= column[i] * own[i];
      own[j] = total;
    }
  }
}

void SparseFactor::solve(Eigen::Ref<Vector> right) const {
  Vector x(pattern_.size());
  for (Index k = 0; k < x.size(); ++k) x[k] = right[pattern_.order[k]];
  for (const Supernode& node : pattern_.supernodes) {
    const int* rows = pattern_.rows.data() + node.rows;
    double* own = &x[node.first];
    for (Index j = 0; j < node.width; ++j) {
      const double* column = &factor_[node.entries + j * node.height];
      const double value = own[j];
      for (Index i = j + 1; i < node.width; ++i) own[i] -= column[i] * value;
      for (Index a = 0; a < node.below(); ++a) x[rows[a]] -= column[node.width + a] * value;
    }
  }
  x.array() /= pivots_.array();
  substitute_back(x);
  for (Index k = 0; k < x.size(); ++k) right[pattern_.order[k]] = x[k];
}

Vector SparseFactor::correlate(const Vector& normals) const {
  Vector x = normals.array() / pivots_.array().sqrt();
  substitute_back(x);
  return x(pattern_.position);
}

// `panel` and `corner` are the inverse's columns at the supernode, and at the rows below it.
COUNTMIX_INLINE void SparseFactor::hand_to_children(const Supernode& node, const double* panel,
                                                    const double* corner) {
  const std::vector<Supernode>& nodes = pattern_.supernodes;
  for (int c = node.first_child; c >= 0; c = nodes[c].next_sibling) {
    const int* rows = pattern_.rows_in_parent.data() + nodes[c].rows;
    const Index count = nodes[c].below();
    stack_.resize(stack_.size() + count * count);
    double* block = stack_.data() + std::ssize(stack_) - count * count;
    for (Index b = 0; b < count; ++b) {
      const Index column = rows[b];
      const bool is_own = column < node.width;
      const double* from =
          is_own ? panel + column * node.height : corner + (column - node.width) * node.below();
      const Index top = is_own ? 0 : node.width;
      for (Index a = b; a < count; ++a)
        block[b * count + a] = block[a * count + b] = from[rows[a] - top];
    }
  }
}

// Takahashi's recurrence, from the last column backwards: with l a column of L below the diagonal,
// the inverse Z has the column z = -Z l there, and Z_jj = 1 / d_j - l'z.
void SparseFactor::invert() {
  inverse_.resize(pattern_.entries);
  stack_.clear();
  for (auto node = pattern_.supernodes.rbegin(); node != pattern_.supernodes.rend(); ++node) {
    const Index width = node->width, height = node->height, below = node->below();
    block_.assign(stack_.end() - below * below, stack_.end());
    stack_.resize(stack_.size() - below * below);
    double *lower = &factor_[node->entries], *panel = &inverse_[node->entries];
    std::fill_n(panel, height * width, 0.0);
    if (is_large(below, width)) {
      check_interruption();
      Panel(panel, height, width).bottomRows(below).noalias() -=
          Panel(block_.data(), below, below) * Panel(lower, height, width).bottomRows(below);
    } else {
      for (Index j = 0; j < width; ++j) {
        for (Index b = 0; b < below; ++b)
          subtract_multiple(panel + j * height + width, lower[j * height + width + b],
                            &block_[b * below], below);
      }
    }
    for (Index j = width - 1; j >= 0; --j) {
      const double* l = lower + j * height;
      double* z = panel + j * height;
      for (Index k = j + 1; k < width; ++k) {
        const double* later = panel + k * height;
        subtract_multiple(z + k, l[k], later + k, height - k);
        z[k] -= dot(later + k + 1, l + k + 1, height - k - 1);
      }
      z[j] = 1 / l[j] - dot(l + j + 1, z + j + 1, height - j - 1);
    }
    hand_to_children(*node, panel, block_.data());
  }
}

}  // namespace countmix
