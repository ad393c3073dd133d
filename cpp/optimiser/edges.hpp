// Newton's method on the edges of a region, by an active set.
// With the information H, the gradient g and the edges' normals A, the
// step s and the pulls (Lagrange multipliers) m solve
//
//     H s + A m = g,    A's = 0.
//
// Adding a multiple of A A' to H changes neither, and makes H definite if it is so along the edges.
#pragma once

#include "numeric/bordered.hpp"

namespace countmix {

// The information with that multiple added, so that its inverse is the covariance along the edges.
// A normal may have one entry in the diagonal block at most.
Bordered stiffened(Bordered information, const std::vector<Vector>& normals);

// The factor of an information, for moves along some edges. With no edges it is a BorderedFactor.
class EdgeFactor {
 public:
  EdgeFactor(const Bordered& information, const Flags& held, const std::vector<Vector>& normals);

  bool semidefinite() const { return factor_.semidefinite(); }
  Vector escape() const { return along_edges(factor_.escape()); }
  Vector solve(const Vector& gradient) const { return along_edges(factor_.solve(gradient)); }

  // For each edge, the slope of the maximum's height as that edge moves outwards.
  Vector pulls(const Vector& gradient) const;
  // The slope of the maximum's place as one edge moves outwards.
  Vector drift(Index edge) const;

 private:
  Vector along_edges(Vector step) const;
  // The m for which H^-1 A m crosses the edges by these amounts.
  Vector pulls_for(const Vector& crossings) const;

  BorderedFactor factor_;
  Matrix normals_, responses_;  // A and H^-1 A
};

}  // namespace countmix
