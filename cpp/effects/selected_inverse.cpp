// The entries of H^-1 where H has entries (see precision.hpp).
#include "effects/precision.hpp"
#include "effects/small_blocks.hpp"

namespace countmix {

// With T = E S^-1 over a cluster's links: P12 = -L^-T T and P11 = L^-T (I + T E') L^-1.
template <int Q>
Matrix Precision::invert_clusters(Range clusters, Matrix* blocks) const {
  const Index q = design_.leading_width;
  const Range rows = design_.rows_of(clusters);
  Matrix products(rows.size(), design_.width());
  std::vector<double> storage, column, own_variance;
  for (Index j = clusters.begin; j < clusters.end; ++j) {
    const Index first = link_starts_[j], count = link_starts_[j + 1] - first;
    storage.assign(q * count, 0.0);
    column.resize(count);
    own_variance.resize(count);
    const auto cross = [&](Index k) { return Eigen::Map<Short<Q>>(&storage[q * k], q); };
    const auto link = [&](Index k) {
      return Eigen::Map<const Short<Q>>(links_.col(first + k).data(), q);
    };
    const Eigen::Map<const Block<Q>> root(inverse_roots_.col(j).data(), q, q);
    Block<Q> own = Block<Q>::Identity(q, q);
    for (Index k = 0; k < count; ++k) {
      schur_->inverse_at(&link_effects_[first + k], count - k, link_effects_[first + k],
                         column.data());
      own_variance[k] = column[0];
      Short<Q> total = cross(k) + column[0] * link(k);
      for (Index other = k + 1; other < count; ++other) {
        total += column[other - k] * link(other);
        cross(other) += column[other - k] * link(k);
      }
      own.noalias() += total * link(k).transpose();
      cross(k) = -root.transpose().lazyProduct(total);
    }
    own = root.transpose().lazyProduct(own.lazyProduct(root).eval()).eval();
    if (blocks) blocks->template block<Q, Q>(0, design_.entry_of(j), q, q) = own;
    for (Index i = design_.starts[j]; i < design_.starts[j + 1]; ++i) {
      const Short<Q> z = leading_row<Q>(design_, i);
      Short<Q> leading = own.lazyProduct(z);
      auto product = products.row(i - rows.begin);
      for (Index s = 0; s < rest_width_; ++s) {
        const Index k = row_links_(s, i) - first;
        leading += design_.loaded(i, q + s) * cross(k);
        product[q + s] = cross(k).dot(z) + own_variance[k] * design_.loaded(i, q + s);
        for (Index t = 0; t < s; ++t) {
          double covariance;
          schur_->inverse_at(&link_effects_[first + k], 1, link_effects_[row_links_(t, i)],
                             &covariance);
          product[q + s] += covariance * design_.loaded(i, q + t);
          product[q + t] += covariance * design_.loaded(i, q + s);
        }
      }
      product.template head<Q>(q) = leading;
    }
  }
  return products;
}

void Precision::invert() {
  if (schur_) schur_->invert();
}

Matrix Precision::products(Range clusters) const {
  return with_width(design_.leading_width,
                    [&]<int Q>() { return invert_clusters<Q>(clusters, nullptr); });
}

Matrix Precision::variances() const {
  Matrix all(design_.rows(), design_.width());
  for_blocks(workers_, design_.blocks, [&](Range clusters) {
    const Range rows = design_.rows_of(clusters);
    all.middleRows(rows.begin, rows.size()) = products(clusters);
    for (Index s = 0; s < design_.width(); ++s) {
      for (Index i = rows.begin; i < rows.end; ++i) all(i, s) *= design_.loaded(i, s);
    }
  });
  return all;
}

Matrix Precision::diagonal_blocks() const {
  const Index widest = std::ranges::max(design_.slots, {}, &RandomDesign::Slot::stride).stride;
  Matrix blocks = Matrix::Zero(widest, design_.size);
  // A level without rows keeps its prior.
  for (const RandomDesign::Slot& slot : design_.slots)
    blocks(slot.effect, slot.entries()).setOnes();
  for_blocks(workers_, design_.blocks, [&](Range clusters) {
    with_width(design_.leading_width, [&]<int Q>() { invert_clusters<Q>(clusters, &blocks); });
  });
  for (Index s = design_.leading_width; s < design_.width(); s += design_.slots[s].stride) {
    const Index width = design_.slots[s].stride,
                end = design_.slots[s].first + width * design_.slots[s].levels;
    for (Index level = design_.slots[s].first; level < end; level += width) {
      if (effect_starts_[level - design_.leading_size] ==
          effect_starts_[level - design_.leading_size + 1])
        continue;
      for (Index a = 0; a < width; ++a) {
        const auto row = static_cast<int>(level + a - design_.leading_size);
        for (Index b = 0; b <= a; ++b) {
          schur_->inverse_at(&row, 1, row - a + b, &blocks(a, level + b));
          blocks(b, level + a) = blocks(a, level + b);
        }
      }
    }
  }
  return blocks;
}

}  // namespace countmix
