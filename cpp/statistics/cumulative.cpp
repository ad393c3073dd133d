#include "statistics/cumulative.hpp"

#include "statistics/tail_table.hpp"

namespace countmix {
namespace {

// These share a table of tails, which has many more cells if the dispersion varies.
constexpr Index kSharingRows = 16 * kBlockRows, kSharingRowsThatVary = 8 * kSharingRows;

// Fills P(Y < y) and P(Y = y) for a tile's small counts: for each k in turn, one batch of the rows
// whose count is at least k.
void add_up_from_zero(const Density& density, const double* constants, const RowBatch& given,
                      Index count, RowBatch& batch, double* below, double* at) {
  const double* y = given.y;
  Index reaching[kSummed + 1] = {}, next[kSummed], rows[kTile];
  for (Index i = 0; i < count; ++i) {
    if (y[i] < kSummed) ++reaching[static_cast<Index>(y[i])];
  }
  for (Index k = kSummed - 1; k >= 0; --k) reaching[k] += next[k] = reaching[k + 1];
  for (Index i = 0; i < count; ++i) {
    if (y[i] < kSummed) rows[next[static_cast<Index>(y[i])]++] = i;
  }
  for (Index j = 0; j < reaching[0]; ++j) {
    batch.eta[j] = given.eta[rows[j]];
    batch.omega[j] = given.omega[rows[j]];
  }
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

// The three probabilities of a tile's rows.
struct Split {
  double *below, *at, *above;
};

// From the family's own probabilities to those of its wrapper; see row_distribution.hpp.
void wrap_split(const RowDistribution& distribution, RowBatch& rows, Index count, Split split) {
  const Wrapper& wrapper = *distribution.model().wrapper;
  if (!wrapper.has_zero_part && !wrapper.truncates) return;
  double log_scales[kTile], log_zeros[kTile];
  distribution.log_scales(rows, count, log_scales, log_zeros);
  for (Index i = 0; i < count; ++i) {
    const double scale = std::exp(log_scales[i]);
    const double extra = wrapper.has_zero_part ? 1 / (1 + std::exp(-rows.zeta[i])) : 0;
    const double removed = wrapper.truncates ? std::exp(log_zeros[i]) : 0;
    if (rows.y[i] == 0) {
      split.at[i] = extra + (wrapper.truncates ? 0 : scale * split.at[i]);
      split.above[i] = wrapper.truncates
                           ? 1 / (1 + (wrapper.has_zero_part ? std::exp(rows.zeta[i]) : 0))
                           : scale * split.above[i];
      continue;
    }
    split.at[i] *= scale;
    split.above[i] *= scale;
    // Where zeros were nearly all that lay below, taking them away would leave rounding error.
    const double smaller_counts = removed > 0.5 ? 1 - extra - split.at[i] - split.above[i]
                                                : scale * (split.below[i] - removed);
    const bool is_lowest = wrapper.truncates && rows.y[i] == 1;
    split.below[i] = extra + (is_lowest ? 0 : std::max(smaller_counts, 0.0));
  }
}

}  // namespace

Matrix split_probabilities(const RowDistribution& distribution, const Predicted& given,
                           Workers& workers) {
  const Density& density = distribution.unwrapped();
  double constants[kSummed];
  for (Index k = 0; k < kSummed; ++k)
    constants[k] = count_only_terms(density, splat(static_cast<double>(k)))[0];
  Matrix out(given.count, 3);
  const Index sharing = distribution.model().varies ? kSharingRowsThatVary : kSharingRows;
  for_blocks(workers, row_blocks(given.count, sharing), [&](Range block) {
    RowBatch rows(kTile), batch(kTile);
    TailSum tail(distribution);
    TailTable table(distribution, tail);
    for_tiles(block, [&](Range tile) {
      const Index count = tile.size();
      const auto [below, at, above] =
          Split{&out(tile.begin, 0), &out(tile.begin, 1), &out(tile.begin, 2)};
      distribution.load(given, tile, rows);
      const double* y = rows.y;
      add_up_from_zero(density, constants, rows, count, batch, below, at);
      if (*std::max_element(y, y + count) >= kSummed) table.load(rows, count);
      for (Index i = 0; i < count; ++i) {
        bool cancels;  // whether the upper tail is a difference, and too small for one
        if (y[i] < kSummed) {
          above[i] = 1 - below[i] - at[i];
          cancels = above[i] < 1e-5;
        } else {
          const TailTable::Tail found = table.look_up(i);
          at[i] = found.at;
          (found.upper ? above : below)[i] = found.beyond;
          (found.upper ? below : above)[i] = std::max(1 - found.at - found.beyond, 0.0);
          cancels = !found.upper && above[i] < 0.02;
        }
        if (cancels) above[i] = tail(y[i], rows.eta[i], rows.omega[i], 1).second;
      }
      wrap_split(distribution, rows, count, {below, at, above});
    });
  });
  return out;
}

}  // namespace countmix
