#pragma once

#include "likelihoods/layout.hpp"

namespace countmix {

// One cluster's score at each of some nodes. Only the levels of coded factors that its rows touch
// are kept, so a cluster costs the same however wide those factors are.
class LocalScores {
 public:
  LocalScores(const Rows& rows, const Layout& layout)
      : rows_(rows),
        zero_(layout.zero),
        coded_(rows.design.coded_width()),
        always_(layout.size - coded_),
        slots_(coded_, -1) {
    parameters_.reserve(layout.size);
    for (Index j = coded_; j < layout.size; ++j) parameters_.push_back(j);
  }

  // `nodes` is 1 or a whole number of packs.
  void reset(Index nodes) {
    for (; size() > always_; parameters_.pop_back()) slots_[parameters_.back()] = -1;
    nodes_ = nodes;
    if (std::ssize(values_) < always_ * nodes) values_.resize(2 * always_ * nodes);
    std::fill_n(values_.data(), always_ * nodes, 0.0);
  }

  Index size() const { return std::ssize(parameters_); }
  Index parameter(Index slot) const { return parameters_[slot]; }
  double* at(Index slot) { return &values_[slot * nodes_]; }

  // The pointer lasts until the next call.
  double* of(Index parameter) {
    if (parameter >= coded_) return at(parameter - coded_);
    if (slots_[parameter] < 0) {
      slots_[parameter] = size();
      parameters_.push_back(parameter);
      if (std::ssize(values_) < size() * nodes_) values_.conservativeResize(2 * size() * nodes_);
      std::fill_n(at(size() - 1), nodes_, 0.0);
    }
    return at(slots_[parameter]);
  }

  COUNTMIX_INLINE void add(Index parameter, double factor, const double* values) {
    double* to = of(parameter);
    if (nodes_ == 1) {
      *to += factor * *values;
      return;
    }
    for (Index k = 0; k < nodes_; k += kLanes)
      store(to + k, load(to + k) + factor * load(values + k));
  }

  // Adds a row's derivatives in eta, and in zeta if there are any, times its rows of the designs.
  COUNTMIX_INLINE void add_row(Index row, double weight, const double* e, const double* z) {
    const Design &design = rows_.design, &zero = rows_.zero_design;
    for (const CodedFactor& factor : design.coded) add(factor.first + factor.codes[row], weight, e);
    for (Index j = 0; j < design.dense_width; ++j)
      add(coded_ + j, weight * design.column(j)[row], e);
    for (Index j = 0; j < zero.dense_width; ++j) add(zero_ + j, weight * zero.column(j)[row], z);
  }

  // matrix += the sum over nodes of weight * score score'.
  void add_outer_products(const double* weights, Bordered& matrix) {
    weighted_.resize(nodes_);
    for (Index a = 0; a < size(); ++a) {
      const auto add_each = [&](const auto& product) {
        for (Index b = a; b < size(); ++b) {
          const auto [column, row] = std::minmax(parameters_[a], parameters_[b]);
          matrix.panel(row, column) += product(at(b));
        }
      };
      if (nodes_ == 1) {
        add_each([factor = *weights * *at(a)](const double* other) { return factor * *other; });
        continue;
      }
      double* weighted = weighted_.data();
      for (Index k = 0; k < nodes_; k += kLanes)
        store(weighted + k, load(weights + k) * load(at(a) + k));
      add_each([&](const double* other) { return dot_packs(weighted, other, nodes_); });
    }
  }

 private:
  const Rows& rows_;
  const Index zero_, coded_, always_;
  Index nodes_ = 1;
  std::vector<Index> slots_, parameters_;
  Vector values_, weighted_;
};

}  // namespace countmix
