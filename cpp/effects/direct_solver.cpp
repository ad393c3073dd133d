#include "effects/direct_solver.hpp"

#include <numeric>

#include "effects/small_blocks.hpp"

namespace countmix {
namespace {

// L^-1 for L L' = h, by Gram-Schmidt in the inner product h.
template <class Matrix>
bool inverse_root(const Matrix& h, Matrix& root) {
  root.setIdentity(h.rows(), h.rows());
  for (Index a = 0; a < h.rows(); ++a) {
    double pivot = h(a, a);
    for (Index b = 0; b < a; ++b) {
      const double overlap = root.row(b).dot(h.col(a));
      root.row(a) -= overlap * root.row(b);
      pivot -= overlap * overlap;
    }
    if (!(pivot > 0)) return false;
    root.row(a) *= 1 / std::sqrt(pivot);
  }
  return true;
}

// Lists the items 0, ..., count - 1 under their keys, and returns where each key's list starts.
template <class Key>
std::vector<Index> list_by(Index keys, Index count, const Key& key, std::vector<int>& items) {
  std::vector<Index> starts(keys + 2, 0);
  for (Index k = 0; k < count; ++k) ++starts[key(k) + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  items.resize(count);
  for (Index k = 0; k < count; ++k) items[starts[key(k) + 1]++] = static_cast<int>(k);
  return starts;
}

}  // namespace

DirectSolver::DirectSolver(const RandomDesign& design, Workers& workers)
    : design_(design),
      workers_(workers),
      rest_size_(design.size - design.leading_size),
      rest_width_(design.width() - design.leading_width),
      inverse_roots_(design.leading_width * design.leading_width, design.clusters()),
      link_starts_(design.clusters() + 1, 0) {
  if (rest_size_ == 0) return;
  find_links();
  const auto pattern = [&](Index column, std::vector<int>& rows) {
    for (Index k = effect_starts_[column]; k < effect_starts_[column + 1]; ++k) {
      const int link = effect_links_[k];
      rows.insert(rows.end(), link_effects_.begin() + link,
                  link_effects_.begin() + link_ends_[link]);
    }
  };
  schur_ = Schur::for_pattern(rest_size_, pattern, workers);
}

void DirectSolver::find_links() {
  const Index rows = design_.rows();
  const auto effect = [&](Index row, Index s) {
    return static_cast<int>(design_.slots[design_.leading_width + s].entry(row) -
                            design_.leading_size);
  };
  row_links_.resize(rest_width_, rows);
  link_effects_.reserve(row_links_.size());
  link_ends_.reserve(row_links_.size());
  std::vector<Index> link_of(rest_size_, -1);
  for (Index j = 0; j < design_.clusters(); ++j) {
    const Range cluster = design_.rows_of({j, j + 1});
    const Index first = link_starts_[j];
    for (Index i = cluster.begin; i < cluster.end; ++i) {
      for (Index s = 0; s < rest_width_; ++s) {
        if (std::exchange(link_of[effect(i, s)], first) < first)
          link_effects_.push_back(effect(i, s));
      }
    }
    std::sort(link_effects_.begin() + first, link_effects_.end());
    const Index end = link_starts_[j + 1] = std::ssize(link_effects_);
    link_ends_.resize(end, static_cast<int>(end));
    for (Index link = first; link < end; ++link) link_of[link_effects_[link]] = link;
    for (Index i = cluster.begin; i < cluster.end; ++i) {
      for (Index s = 0; s < rest_width_; ++s)
        row_links_(s, i) = static_cast<int>(link_of[effect(i, s)]);
    }
  }
  const Index links = std::ssize(link_effects_);
  links_.resize(design_.leading_width, links);

  effect_starts_ =
      list_by(rest_size_, links, [&](Index link) { return link_effects_[link]; }, effect_links_);
  // Pair k is of the row k / per_row, and of the two slots at k % per_row in this list.
  std::vector<std::pair<Index, Index>> slot_pairs;
  for (Index s = 1; s < rest_width_; ++s) {
    for (Index t = 0; t < s; ++t) slot_pairs.emplace_back(t, s);
  }
  const Index per_row = std::ssize(slot_pairs), pairs = rows * per_row;
  const auto earlier = [&](Index k) { return effect(k / per_row, slot_pairs[k % per_row].first); };
  pair_starts_ = list_by(rest_size_, pairs, earlier, pair_effects_);
  pair_places_.resize(pairs);
  pair_terms_.resize(pairs);
  for (Index place = 0; place < pairs; ++place) {
    const Index k = pair_effects_[place];
    pair_places_[k] = static_cast<int>(place);
    pair_effects_[place] = effect(k / per_row, slot_pairs[k % per_row].second);
  }
}

// Returns the clusters' share of the diagonal of H22, then 1 if a block is not positive definite.
template <int Q>
Vector DirectSolver::factor_clusters(Range clusters, const RowCurvatures& curvatures) {
  const Index q = design_.leading_width;
  Vector diagonal = Vector::Zero(rest_size_ + 1);
  const auto link = [&](Index k) { return Eigen::Map<Short<Q>>(&links_(0, k), q); };
  const auto between = [&](Index s, Index t) -> const Vector& {
    return curvatures.of(design_.slots[s].role, design_.slots[t].role);
  };
  const Vector& weights = between(0, 0);
  Index pair = design_.starts[clusters.begin] * rest_width_ * (rest_width_ - 1) / 2;
  for (Index j = clusters.begin; j < clusters.end; ++j) {
    Block<Q> h = Block<Q>::Identity(q, q), root;
    for (Index k = link_starts_[j]; k < link_starts_[j + 1]; ++k) link(k).setZero();
    for (Index i = design_.starts[j]; i < design_.starts[j + 1]; ++i) {
      const Short<Q> z = leading_row<Q>(design_, i);
      h.noalias() += (weights[i] * z) * z.transpose();
      for (Index s = 0; s < rest_width_; ++s) {
        const double other = design_.loaded(i, q + s);
        link(row_links_(s, i)) += other * between(0, q + s)[i] * z;
        diagonal[link_effects_[row_links_(s, i)]] += between(q + s, q + s)[i] * other * other;
        for (Index t = 0; t < s; ++t)
          pair_terms_[pair_places_[pair++]] =
              between(q + s, q + t)[i] * other * design_.loaded(i, q + t);
      }
    }
    if (!inverse_root(h, root)) return Vector::Unit(rest_size_ + 1, rest_size_);
    Eigen::Map<Block<Q>>(&inverse_roots_(0, j), q, q) = root;
    for (Index k = link_starts_[j]; k < link_starts_[j + 1]; ++k)
      link(k) = root.lazyProduct(link(k)).eval();
  }
  return diagonal;
}

// Each task owns whole columns, so there is nothing to add up across threads.
void DirectSolver::build_schur(const Vector& diagonal) {
  const Index q = design_.leading_width, rows = design_.rows();
  const Index columns = rest_size_ / std::min<Index>(64, rows / kBlockRows + 1) + 1;
  for_blocks(workers_, row_blocks(rest_size_, columns), [&](Range block) {
    Vector work = Vector::Zero(rest_size_);
    for (Index column = block.begin; column < block.end; ++column) {
      work[column] = 1 + diagonal[column];
      for (Index k = effect_starts_[column]; k < effect_starts_[column + 1]; ++k) {
        if (k + 8 < std::ssize(effect_links_)) {
          const int ahead = effect_links_[k + 8];
          __builtin_prefetch(&links_(0, ahead));
          __builtin_prefetch(&link_effects_[ahead]);
          __builtin_prefetch(&links_(0, ahead) + 8);
          __builtin_prefetch(&link_ends_[ahead]);
        }
        const int link = effect_links_[k], end = link_ends_[link];

        for (Index a = 0; a < q; ++a) {
          const double own = links_(a, link);
          for (int other = link; other < end; ++other)
            work[link_effects_[other]] -= own * links_(a, other);
        }
      }
      for (Index k = pair_starts_[column]; k < pair_starts_[column + 1]; ++k) {
        work[pair_effects_[k]] += pair_terms_[k];
      }
      schur_->take_column(column, work.data());
    }
  });
}

bool DirectSolver::factor(const RowCurvatures& weights) {
  const Vector diagonal = sum_blocks(workers_, design_.blocks, [&](Range clusters) {
    return with_width(design_.leading_width,
                      [&]<int Q>() { return factor_clusters<Q>(clusters, weights); });
  });
  const bool failed = diagonal[rest_size_] > 0;
  if (failed || !schur_) return !failed;
  build_schur(diagonal);
  return schur_->factor();
}

void DirectSolver::solve(Eigen::Ref<Matrix> right, double) const {
  for (Index k = 0; k < right.cols(); ++k) solve_column(right.col(k));
}

void DirectSolver::solve_column(Eigen::Ref<Vector> right) const {
  const Index q = design_.leading_width;
  auto rest = right.tail(rest_size_);
  with_width(q, [&]<int Q>() {
    const auto part = [&](Index j) { return right.template segment<Q>(design_.entry_of(j), q); };
    const auto root = [&](Index j) {
      return Eigen::Map<const Block<Q>>(inverse_roots_.col(j).data(), q, q);
    };
    const auto link = [&](Index k) { return Eigen::Map<const Short<Q>>(links_.col(k).data(), q); };
    rest -= sum_blocks(workers_, design_.blocks, [&](Range clusters) {
      Vector spill = Vector::Zero(rest_size_);
      for (Index j = clusters.begin; j < clusters.end; ++j) {
        const Short<Q> forward = root(j).lazyProduct(part(j));
        part(j) = forward;
        for (Index k = link_starts_[j]; k < link_starts_[j + 1]; ++k)
          spill[link_effects_[k]] += link(k).dot(forward);
      }
      return spill;
    });
    if (schur_) schur_->solve(rest);
    for_blocks(workers_, design_.blocks, [&](Range clusters) {
      for (Index j = clusters.begin; j < clusters.end; ++j) {
        Short<Q> back = part(j);
        for (Index k = link_starts_[j]; k < link_starts_[j + 1]; ++k)
          back -= rest[link_effects_[k]] * link(k);
        part(j) = root(j).transpose().lazyProduct(back);
      }
    });
  });
}

double DirectSolver::log_determinant() {
  double total = schur_ ? schur_->log_determinant() : 0;
  for (Index a = 0, q = design_.leading_width; a < q; ++a) {
    const Vector diagonal = inverse_roots_.row(a * (q + 1));
    total -= 2 * diagonal.array().log().sum();
  }
  return total;
}

}  // namespace countmix
