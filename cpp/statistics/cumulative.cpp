#include "statistics/cumulative.hpp"

#include "statistics/tail_table.hpp"

namespace countmix {
namespace {

constexpr Index kSharingRows = 16 * kBlockRows;  // these share a table of tails

// Fills P(Y < y) and P(Y = y) for a tile's small counts: for each k in turn, one batch of the rows
// whose count is at least k.
void add_up_from_zero(const Density& density, const double* constants, const double* y,
                      const double* eta, Index count, RowBatch& batch, double* below, double* at) {
  Index reaching[kSummed + 1] = {}, next[kSummed], rows[kTile];
  for (Index i = 0; i < count; ++i) {
    if (y[i] < kSummed) ++reaching[static_cast<Index>(y[i])];
  }
  for (Index k = kSummed - 1; k >= 0; --k) reaching[k] += next[k] = reaching[k + 1];
  for (Index i = 0; i < count; ++i) {
    if (y[i] < kSummed) rows[next[static_cast<Index>(y[i])]++] = i;
  }
  for (Index j = 0; j < reaching[0]; ++j) batch.eta[j] = std::max(eta[rows[j]], kLowestEta);
  batch.pad(reaching[0]);
  double totals[kTile] = {};
  for (Index k = 0; reaching[k] > 0; ++k) {
    std::fill_n(batch.y, padded(reaching[k]), k);
    std::fill_n(batch.log_y, padded(reaching[k]), k > 0 ? std::log(k) : 0);
    density.evaluate(batch, reaching[k], Depth::kValue);
    for (Index j = 0; j < reaching[k]; j += kLanes)
      store(batch.value + j, exp(load(batch.value + j) + constants[k]));
    for (Index j = reaching[k + 1]; j < reaching[k]; ++j) {
      below[rows[j]] = totals[j];
      at[rows[j]] = batch.value[j];
    }
    for (Index j = 0; j < reaching[k + 1]; ++j) totals[j] += batch.value[j];
  }
}

}  // namespace

Matrix split_probabilities(const Family& family, double phi, const double* y, const double* eta,
                           Index count, Workers& workers) {
  const std::unique_ptr<Density> density = family.density(phi);
  double constants[kSummed];
  for (Index k = 0; k < kSummed; ++k)
    constants[k] = count_only_terms(*density, splat(static_cast<double>(k)))[0];
  Matrix out(count, 3);
  double *below = out.data(), *at = below + count, *above = at + count;
  for_blocks(workers, row_blocks(count, kSharingRows), [&](Range block) {
    RowBatch batch(kTile);
    TailSum tail(family, phi, *density);
    TailTable table(family, phi, *density, tail);
    for_tiles(block, [&](Range tile) {
      const Index first = tile.begin;
      add_up_from_zero(*density, constants, y + first, eta + first, tile.size(), batch,
                       below + first, at + first);
      double rates[kTile];
      for (Index i = 0; i < tile.size(); ++i) rates[i] = std::max(eta[first + i], kLowestEta);
      if (*std::max_element(y + first, y + tile.end) >= kSummed)
        table.load(y + first, rates, tile.size());
      for (Index i = first; i < tile.end; ++i) {
        bool cancels;  // whether the upper tail is a difference, and too small for one
        if (y[i] < kSummed) {
          above[i] = 1 - below[i] - at[i];
          cancels = above[i] < 1e-5;
        } else {
          const TailTable::Tail found = table.look_up(i - first);
          at[i] = found.at;
          (found.upper ? above : below)[i] = found.beyond;
          (found.upper ? below : above)[i] = std::max(1 - found.at - found.beyond, 0.0);
          cancels = !found.upper && above[i] < 0.02;
        }
        if (cancels) above[i] = tail(y[i], rates[i - first], 1).second;
      }
    });
  });
  return out;
}

}  // namespace countmix
