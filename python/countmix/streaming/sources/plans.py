"""Whether polars promises an order for the rows of a query."""

from contextlib import suppress
from typing import Any

import polars as pl


def unordered_step(query: pl.LazyFrame) -> str | None:
    """The name of a step whose order is left to chance, and reaches the result.

    The plan is read through the interface that polars keeps for other engines, since its public
    description leaves out the order of a join. What cannot be seen here, such as the ties of a
    sort, is found by comparing two passes.
    """
    return _unordered_below(query._ldf.visit())


def _unordered_below(plan: Any) -> str | None:
    """Of the node at which the traverser `plan` stands."""
    node = None
    with suppress(NotImplementedError):  # for Python functions and some scans, which keep order
        node = plan.view_current_node()
    inputs = plan.get_inputs()
    match type(node).__name__, node:
        case "Sort", _:
            return None
        case "GroupBy", grouped if not _keeps_groups_in_order(grouped):
            return "group_by"
        case "Distinct", distinct if not _keeps_first_rows_in_order(distinct):
            return "unique"
        case "Join", join:
            if (side := _leading_side(join)) is None:
                return "join"
            inputs = [inputs[side]]
    for number in inputs:
        plan.set_node(number)
        if step := _unordered_below(plan):
            return step
    return None


def _keeps_groups_in_order(node: Any) -> bool:
    """Windows in time come in the order of time."""
    return bool(node.maintain_order or node.options.dynamic or node.options.rolling)


def _keeps_first_rows_in_order(node: Any) -> bool:
    _keep, _subset, maintain_order, *_ = node.options
    return bool(maintain_order)


def _leading_side(node: Any) -> int | None:
    """The input whose order a join keeps: 0 for the left, and 1 for the right."""
    how, _nulls_equal, _slice, _suffix, _coalesce, maintain_order, *_ = node.options
    if maintain_order.startswith("left") or "asof" in str(how).lower():
        return 0
    return 1 if maintain_order.startswith("right") else None
