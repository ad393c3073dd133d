#include "fitting/prepare.hpp"

#include "fitting/separation.hpp"

namespace countmix {
namespace {

void add_block(Entries& entries, const Sparse& block, Index offset) {
  for (Index j = 0; j < block.cols(); ++j) {
    for (Sparse::InnerIterator it(block, j); it; ++it)
      entries.emplace_back(offset + it.row(), offset + j, it.value());
  }
}

}  // namespace

Sparse user_order(const Rows& rows, const Family& family) {
  const Index size = Layout(rows, family).size;
  Entries entries;
  Index column = 0, offset = 0;
  for (const Design* design : {&rows.design, &rows.zero_design}) {
    for (const Index position : design->positions) {
      if (position >= 0) entries.emplace_back(offset + position, column, 1);
      ++column;
    }
    offset += design->user_width();
  }
  while (column < size) entries.emplace_back(offset++, column++, 1);
  return sparse_from(offset, size, entries);
}

// Most columns of `to_user` only copy an entry. The few that mix dense columns are solved for
// first, from the entries that nothing is copied to.
Vector Prepared::working(const Vector& user_theta) const {
  if (user_theta.size() != to_user.rows())
    throw std::invalid_argument("theta has the wrong length");
  std::vector<Index> mixing;
  Entries copying;
  Flags copied = Flags::Zero(to_user.rows());
  for (Index j = 0; j < to_user.cols(); ++j) {
    const Sparse::InnerIterator entry(to_user, j);
    const Index entries = to_user.col(j).nonZeros();
    if (entries > 1) mixing.push_back(j);
    if (entries != 1) continue;
    copying.emplace_back(j, entry.row(), 1 / entry.value());
    copied[entry.row()] = true;
  }
  Vector theta = Vector::Zero(to_user.cols());
  if (!mixing.empty()) {
    Matrix mixes(to_user.rows(), std::ssize(mixing));
    for (Index k = 0; k < mixes.cols(); ++k) mixes.col(k) = to_user.col(mixing[k]);
    // Equal row lengths take the predictors' units out of the system.
    const Vector lengths = mixes.rowwise().norm();
    const Vector scale = (copied || lengths.array() == 0).select(0, lengths.cwiseInverse());
    theta(mixing) = least_squares(scale.asDiagonal() * mixes, scale.cwiseProduct(user_theta));
  }
  const Vector rest = user_theta - to_user * theta;
  return theta + sparse_from(to_user.cols(), to_user.rows(), copying) * rest;
}

Prepared prepare(const Rows& given, const Settings& settings, Workers& workers) {
  Rows rows = given.in_cluster_order(workers);
  const Sparse order = user_order(rows, *settings.family);
  const Index width = rows.design.width(), zero_width = rows.zero_design.width();
  const Sparse beta_order = order.topLeftCorner(rows.design.user_width(), width);
  Flags unused = reference_levels(rows.design), aliased = Flags::Zero(order.cols());
  Sparse null_space(beta_order.rows(), 0);
  std::optional<Separation> separation;

  // Usually the rows with positive counts have full rank, which rules out both kinds of trouble.
  Basis basis = find_basis(rows.design, unused, rows.counts.y, workers);
  if (!basis.full_rank()) {
    const Aliases aliases = find_aliases(find_basis(rows.design, unused, {}, workers));
    null_space = product(beta_order, aliases.null);
    aliased.head(width) = aliases.dropped;
    unused = unused || aliases.dropped;
    basis = find_basis(rows.design, unused, rows.counts.y, workers);
  }
  if (!basis.full_rank()) {
    if (const auto found = find_separation(rows.design, rows.counts.y, basis, workers)) {
      separation =
          Separation{beta_order * found->direction, {}, rows.size() - std::ssize(found->others)};
      rows = rows.take(found->others, workers);
    }
    basis = find_basis(rows.design, unused, {}, workers);
    if (separation) separation->null_space = product(beta_order, find_aliases(basis).null);
  }

  Entries to_original;
  Matrix zero_mix;
  Flags held(width + zero_width);
  rows.design = basis.design;
  held.head(width) = basis.held;
  add_block(to_original, basis.to_original(), 0);
  if (rows.inflated()) {
    const Basis zero = find_basis(rows.zero_design, Flags::Zero(zero_width), {}, workers);
    const Aliases aliases = find_aliases(zero);
    rows.zero_design = zero.design;
    zero_mix = zero.mix;
    held.tail(zero_width) = zero.held;
    aliased.segment(width, zero_width) = aliases.dropped;
    add_block(to_original, product(aliases.projection, zero.to_original()), width);
  }
  for (Index j = held.size(); j < order.cols(); ++j) to_original.emplace_back(j, j, 1);
  return {Problem(std::move(rows), settings, held, workers),
          product(order, sparse_from(order.cols(), order.cols(), to_original)),
          (order * aliased.cast<double>().matrix()).array() > 0,
          null_space,
          std::move(separation),
          basis.mix,
          zero_mix};
}

}  // namespace countmix
