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
