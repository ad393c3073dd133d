// Rows that are not in memory. A problem then holds only a pilot: a sample that spans what all the
// rows span, and has the same ones separated. The pilot settles the basis and the starting values,
// and every sum that the estimate depends on is asked of the whole, a part at a time.
#pragma once

#include <functional>

#include "conditioning/problem.hpp"
#include "statistics/sandwich.hpp"

namespace countmix {

// What turns a part's rows into those of a problem, and where to evaluate it.
struct Query {
  std::vector<Matrix> mixes;  // for each predictor, as in Basis
  Parts dropped;
  bool rough, floored;
  Index exact_effect;
  Vector theta;
};

struct NoisySums {
  Sums sums;
  double noise = 0;
};

struct Whole {
  Index rows;
  std::function<NoisySums(const Query&)> sums;
  std::function<Meat(const Query&, const Bread&)> meat;
  std::vector<Matrix> mixes = {};

  Query query(const Problem& problem, const Vector& theta) const {
    const Settings& settings = problem.settings;
    return {mixes, problem.dropped, settings.rough, settings.floored, settings.exact_effect, theta};
  }
};

// The log-likelihood of the whole of a problem.
std::unique_ptr<Objective> whole_objective(const Problem& problem, Workers& workers);

// One part's share. It must hold whole clusters, and no separated row.
NoisySums part_sums(const Rows& rows, const Settings& settings, const Query& query,
                    Workers& workers);
Meat part_meat(const Rows& rows, const Settings& settings, const Query& query, const Bread& bread,
               Workers& workers);

// A hash of each row's count, weight and position, summed modulo 2^64 so that parts add up.
// Weights are 1 where there are none, and positions count from 0.
std::uint64_t counts_checksum(Index rows, const Column<double>& y, const Column<double>& weights,
                              const Column<Index>& positions);

}  // namespace countmix
