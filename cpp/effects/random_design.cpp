#include "effects/random_design.hpp"

namespace countmix {

RandomDesign::RandomDesign(const Rows& rows, Workers& workers)
    : first_slots(rows.groupings.size()), rows_(rows), workers_(workers) {
  const auto add_slots = [&](Index g) {
    const Grouping& grouping = rows.groupings[g];
    first_slots[g] = width();
    for (Index a = 0; a < grouping.width(); ++a) {
      slots.push_back({grouping.codes.data(), size + a, grouping.width(), grouping.levels});
    }
    size += grouping.levels * grouping.width();
  };
  const Index leading = rows.leading();
  add_slots(leading);
  leading_width = width();
  leading_size = size;
  for (Index g = 0; g < std::ssize(rows.groupings); ++g) {
    if (g != leading) add_slots(g);
  }
  starts = run_starts(rows.groupings[leading], rows.size());
  blocks = cluster_blocks(starts, std::max(kBlockRows, size - leading_size));
  loaded.resize(rows.size(), width());
}

void RandomDesign::set_lambdas(const std::vector<Matrix>& lambdas) {
  largest_loading = 0;
  for (const Matrix& lambda : lambdas)
    largest_loading = std::max(largest_loading, lambda.cwiseAbs().maxCoeff());
  for_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    for (Index g = 0; g < std::ssize(lambdas); ++g) {
      for (Index b = 0; b < lambdas[g].cols(); ++b) {
        auto column = loaded.col(first_slots[g] + b).segment(block.begin, block.size());
        column.setZero();
        for (Index a = b; a < lambdas[g].rows(); ++a) {
          if (const Column<double>& z = rows_.groupings[g].effects[a].values) {
            column += lambdas[g](a, b) * Eigen::Map<const Vector>(&z[block.begin], block.size());
          } else {
            column.array() += lambdas[g](a, b);
          }
        }
      }
    }
  });
}

void RandomDesign::add_product(Range tile, const Vector& u, double* __restrict out) const {
  for (Index s = 0; s < width(); ++s) {
    const Slot slot = slots[s];
    const double* z = loaded.col(s).data();
    for (Index i = tile.begin; i < tile.end; ++i) out[i - tile.begin] += z[i] * u[slot.entry(i)];
  }
}

Vector RandomDesign::transposed(const Vector& values) const {
  Vector out = Vector::Zero(size);
  out.tail(size - leading_size) = sum_blocks(workers_, blocks, [&](Range some) {
    Vector rest = Vector::Zero(size - leading_size);
    const Range block = rows_of(some);
    for (Index s = 0; s < width(); ++s) {
      Slot slot = slots[s];
      double* to = s < leading_width ? out.data() : rest.data();
      if (s >= leading_width) slot.first -= leading_size;
      const double* z = loaded.col(s).data();
      // Neighbouring rows add to the same entry, and would wait for each other; these do not.
      const Index quarter = block.size() / 4;
      for (Index i = block.begin; i < block.begin + quarter; ++i) {
        for (Index row = i, k = 0; k < 4; ++k, row += quarter)
          to[slot.entry(row)] += z[row] * values[row];
      }
      for (Index i = block.begin + 4 * quarter; i < block.end; ++i)
        to[slot.entry(i)] += z[i] * values[i];
    }
    return rest;
  });
  return out;
}

}  // namespace countmix
