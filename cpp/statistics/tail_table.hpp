// Tails of large counts, for many rows. The log of a tail over P(Y = y) varies slowly with log y
// and with s, the distance of log y from eta in standard deviations. So it is interpolated in unit
// cells of that plane, each built once its rows have cost as much as building it will.
#pragma once

#include <unordered_map>

#include "statistics/tail_sum.hpp"

namespace countmix {

class TailTable {
 public:
  struct Tail {
    double at, beyond;
    bool upper;  // whether `beyond` is above the count or below it
  };

  // Rows with parameters of their own cannot share cells, and are summed one by one.
  TailTable(const RowDistribution& distribution, TailSum& sum)
      : distribution_(distribution), density_(distribution.unwrapped()), sum_(sum), batch_(kTile) {}

  // Takes a tile of rows, of which `look_up` then serves those with y >= kSummed.
  void load(const RowBatch& rows, Index count);
  Tail look_up(Index row);

 private:
  static constexpr Index kOrder = 8;
  using Square = Eigen::Matrix<double, kOrder, kOrder>;

  struct Cell {
    Index rows = 0;
    bool accurate = false;
    Square coefficients;  // of Chebyshev polynomials in log y (rows) and s (columns)
  };

  Pack log_spread(Pack y) const;
  void build(Cell& cell, double first_log, double first_s);

  const RowDistribution& distribution_;
  const Density& density_;
  TailSum& sum_;
  RowBatch batch_;
  double at_[kTile], s_[kTile];
  std::unordered_map<Index, Cell> cells_;
};

}  // namespace countmix
