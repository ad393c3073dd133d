#include "nested/poisson_totals.hpp"

#include "likelihoods/local_scores.hpp"

namespace countmix {

PoissonTotals::PoissonTotals(Rows rows, RowModel model, NodeChoice accuracy, Workers& workers)
    : BlockSum(std::move(rows), model, workers) {
  if (rows_.groupings.size() == 1) {
    totals_model_.nodes = accuracy.nodes;
    starts_ = run_starts(rows_.groupings[0], rows_.size());
    blocks_ = cluster_blocks(starts_, block_rows());
    return;
  }
  outer_effects_.emplace(rows_, layout_, model, NestedEffects::Terms::kInnermostClusters, accuracy,
                         workers);
  const ClusterTree& tree = outer_effects_->tree();
  sd_place_ += tree.grouping(tree.depth() - 1);
  starts_ = tree.starts(tree.depth() - 1);
  blocks_ = outer_effects_->blocks(block_rows());
}

double PoissonTotals::noise(double value) const {
  return BlockSum::noise(value) + (outer_effects_ ? outer_effects_->noise() : 0);
}

Sums PoissonTotals::add_up(const Vector& theta, const Density& density, Depth depth) {
  if (outer_effects_ && !outer_effects_->move_to(theta, density)) return {NAN, {}, {}};
  const double sd = theta[sd_place_];
  const std::unique_ptr<Density> olre = totals_model_.at(sd * sd);
  return sum_blocks(workers_, blocks_, [&](Range clusters) {
    return add_block(clusters, theta, density, *olre, depth);
  });
}

Sums PoissonTotals::add_block(Range clusters, const Vector& theta, const Density& poisson,
                              const Density& olre, Depth depth) {
  const Index* starts = &starts_[clusters.begin];
  const Index count = clusters.size();
  const Range block{starts[0], starts[count]};
  RowBatch batch(kTile), totals(count);
  Vector eta(block.size()), rate(block.size());
  for_tiles(block, [&](Range tile) {
    load_tile(rows_, tile, theta, batch);
    std::copy_n(batch.eta, tile.size(), &eta[tile.begin - block.begin]);
    for (Index i = 0; i < tile.size(); i += kLanes)
      store(batch.e + i, exp(clamp(load(batch.eta + i), -300, 300)));
    weigh(rows_, tile, batch.e);
    std::copy_n(batch.e, tile.size(), &rate[tile.begin - block.begin]);
  });

  Vector total_rate = Vector::Ones(padded(count));
  std::vector<Code> cluster_of(block.size());
  for (Index j = 0; j < count; ++j) {
    double y = 0, m = 0;
    for (Index i = starts[j]; i < starts[j + 1]; ++i) {
      y += rows_.weight(i) * rows_.counts.y[i];
      m += rate[i - block.begin];
      cluster_of[i - block.begin] = static_cast<Code>(j);
    }
    totals.y[j] = y;
    total_rate[j] = m;
  }
  totals.pad(count);
  for (Index j = 0; j < count; j += kLanes) {
    store(totals.eta + j, log(load(&total_rate[j])));
    store(totals.log_y + j, log(max(load(totals.y + j), splat(1))));
  }
  const double sd = theta[sd_place_];
  const Vector inverse_rate = total_rate.cwiseInverse();
  LocalScores slope(rows_, layout_);  // of M in beta
  const auto find_slope = [&](Index j) {
    slope.reset(1);
    slope.add_rows({starts[j], starts[j + 1]}, &rate[starts[j] - block.begin]);
  };

  Sums sums = zero_sums(depth);
  if (outer_effects_) {
    Index in_hand = -1;  // the cluster whose slope has been found
    const auto chain = [&](Index cluster, const ByRole<const double*>& slopes,
                           LocalScores& scores) {
      const Index j = cluster - clusters.begin;
      if (std::exchange(in_hand, j) != j) find_slope(j);
      for (Index slot = 0; slot < slope.size(); ++slot) {
        if (const double change = *slope.at(slot); change != 0)
          scores.add(slope.parameter(slot), change * inverse_rate[j], slopes[kCount]);
      }
      scores.add(sd_place_, 2 * sd, slopes[kDispersion]);
    };
    NestedTerms terms(clusters, totals, nullptr, olre, {kCount}, {kCount, kDispersion}, chain);
    outer_effects_->integrate(terms, depth, sums, scores_);
    if (std::isnan(sums.value)) return sums;
  } else {
    olre.evaluate(totals, count, depth);
    sums.value = sum(totals.value, count);
  }

  for_tiles(block, [&](Range tile) {
    // The multinomial part is the Poisson likelihood with the rates scaled to the observed total.
    const Code* cluster = &cluster_of[tile.begin - block.begin];
    const double *y = &rows_.counts.y[tile.begin], *own_eta = &eta[tile.begin - block.begin];
    std::copy_n(y, tile.size(), batch.y);
    std::copy_n(&rows_.counts.log_y[tile.begin], tile.size(), batch.log_y);
    for (Index i = 0; i < tile.size(); ++i) {
      const Code j = cluster[i];
      batch.eta[i] = totals.y[j] > 0 ? own_eta[i] + (totals.log_y[j] - totals.eta[j]) : -200;
    }
    batch.pad(tile.size());
    poisson.evaluate(batch, tile.size(), Depth::kValue);
    weigh(rows_, tile, batch.value);
    sums.value += sum(batch.value, tile.size());
    if (depth == Depth::kValue) return;
    for (Index i = 0; i < tile.size(); ++i) {
      const Index j = cluster[i], row = tile.begin + i;
      const double share = rate[row - block.begin] * inverse_rate[j];
      batch.ee[i] = (totals.e[j] - totals.y[j]) * share;
      batch.e[i] = rows_.weight(row) * y[i] + batch.ee[i];
      batch.ep[i] = 2 * sd * totals.ep[j] * share;
      if (scores_)
        scores_->loadings(row, sd_place_ - layout_.first_loading) = 2 * sd * totals.p[j] * share;
    }
    add_gradient(tile, layout_.blocks[0], batch.e, sums.gradient);
    rows_.design().add_gram(tile, batch.ee, sums.hessian);
    add_hessian_row(tile, sd_place_, layout_.blocks[0], batch.ep, sums.hessian);
  });
  if (depth == Depth::kValue) return sums;

  sums.gradient[sd_place_] += 2 * sd * sum(totals.p, count);
  sums.hessian.lower(sd_place_, sd_place_) +=
      2 * sum(totals.p, count) + 4 * sd * sd * sum(totals.pp, count);
  for (Index j = 0; j < count; ++j) {
    find_slope(j);
    const double weight =
        (totals.ee[j] - totals.e[j] + totals.y[j]) * inverse_rate[j] * inverse_rate[j];
    slope.add_outer_product(weight, sums.hessian);
  }
  return sums;
}

}  // namespace countmix
