#include "likelihoods/independent.hpp"

namespace countmix {

Sums IndependentRows::add_up(const Vector& theta, const Density& density, Depth depth) {
  const Index leading = rows_.design().diagonal_width();
  return sum_blocks(workers_, row_blocks(rows_.size(), block_rows(leading)), [&](Range block) {
    Sums sums = zero_sums(depth, leading);
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_tile(rows_, tile, theta, batch);
      density.evaluate(batch, tile.size(), depth);
      if (model_.joint()) {
        for (Index i = 0; i < tile.size(); ++i) batch.value[i] += batch.after[i];
        for (const ParameterBlock& own : layout_.blocks) {
          double *slopes = batch.first(own.role), *after = batch.after_slope(own.role);
          for (Index i = 0; i < tile.size(); ++i) slopes[i] += after[i];
        }
      }
      weigh(rows_, tile, batch.value);
      sums.value += sum(batch.value, tile.size());
      if (depth != Depth::kValue) add_derivatives(tile, batch, sums);
    });
    return sums;
  });
}

}  // namespace countmix
