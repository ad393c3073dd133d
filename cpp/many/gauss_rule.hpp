// A few weighted points that stand for many in any smooth sum: Gauss's rule for a discrete measure.
//
// Let p_K be the monic polynomial of degree K that is orthogonal to all lower ones over the points.
// Its roots, with the right positive weights, give the same sum as the points for every polynomial
// of degree below 2K. For any other f, the sum is off by
//
//     f^(2K)(x) / (2K)!  *  the weighted sum of p_K^2 over the points,
//
// for some x among them. If f is analytic within a distance d of the real line, the first factor
// falls as d^(-2K). So the error is known as K grows, before any f is given.
#pragma once

#include <vector>

#include "numeric/pack.hpp"

namespace countmix {

struct WeightedPoints {
  std::vector<double> places, weights;

  Index size() const { return std::ssize(places); }
  void add(double place, double weight) {
    places.push_back(place);
    weights.push_back(weight);
  }
  void clear() {
    places.clear();
    weights.clear();
  }
};

// It keeps its working memory from one rule to the next.
class GaussRules {
 public:
  static constexpr Index kMostNodes = 20;

  // `radius` is the d above.
  explicit GaussRules(double radius) : radius_(radius) {}

  // The shortest rule whose error is within `tolerance`, for an f of size 1. It is valid until the
  // next call. Points with negative weights take some of the others away; what is left must be a
  // measure, with a positive total.
  const WeightedPoints& find(const WeightedPoints& points, double tolerance);

 private:
  const double radius_;
  std::vector<double> places_, weights_, current_, previous_;
  WeightedPoints rule_;
};

}  // namespace countmix
