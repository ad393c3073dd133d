#include "data/counts.hpp"

#include "numeric/elementary.hpp"

namespace countmix {
namespace {

struct Histogram {
  double limit;  // counts below it have bins
  std::vector<double> small = {};
  Counts::Tally rest = {};

  void add(double y, double weight) {
    const auto bin = static_cast<std::size_t>(std::min(y, limit));
    if (y < limit && static_cast<double>(bin) == y) {
      if (bin >= small.size()) small.resize(bin + 1);
      small[bin] += weight;
    } else {
      rest.values.push_back(y);
      rest.weights.push_back(weight);
    }
  }

  Histogram& operator+=(const Histogram& other) {
    small.resize(std::max(small.size(), other.small.size()));
    for (std::size_t y = 0; y < other.small.size(); ++y) small[y] += other.small[y];
    rest.values.insert(rest.values.end(), other.rest.values.begin(), other.rest.values.end());
    rest.weights.insert(rest.weights.end(), other.rest.weights.begin(), other.rest.weights.end());
    return *this;
  }
};

}  // namespace

Counts::Counts(Column<double> values, const Column<double>& weights, Index rows, Workers& workers)
    : y(std::move(values)), log_y(Column<double>::allocate(rows)) {
  // Among a few rows, looking through the empty bins would cost more than the ties save.
  constexpr Index kMostBins = 4096, kBinsPerRow = 16;
  const auto bins = static_cast<double>(std::min(kMostBins, kBinsPerRow * rows));
  Histogram histogram = sum_blocks(workers, row_blocks(rows, 8 * kBlockRows), [&](Range block) {
    Histogram part{bins};
    double* logs = log_y.writable();
    for (Index i = block.begin; i < block.end; ++i) part.add(y[i], weights ? weights[i] : 1.0);
    std::copy(y.data() + block.begin, y.data() + block.end, logs + block.begin);
    std::fill(logs + block.end, logs + padded(block.end), 0.0);
    for (Index i = block.begin; i < block.end; i += kLanes) {
      const Pack count = load(logs + i);
      store(logs + i, log(select(count > 0.0, count, splat(1))));
    }
    return part;
  });
  Tally& all = histogram.rest;
  for (std::size_t count = 0; count < histogram.small.size(); ++count) {
    if (histogram.small[count] == 0) continue;
    all.values.push_back(static_cast<double>(count));
    all.weights.push_back(histogram.small[count]);
  }
  total = dot(all.values.data(), all.weights.data(), std::ssize(all.values));
  total_weight = sum(all.weights.data(), std::ssize(all.weights));
  tally = std::make_shared<const Tally>(std::move(all));
}

}  // namespace countmix
