"""How each kind of random effect is integrated out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from countmix import _core
from countmix.errors import DataError
from countmix.model.options import Options

EXACT, LAPLACE = 0, 1


@dataclass(frozen=True)
class Integration:
    """Numbers of quadrature nodes, or `EXACT` or `LAPLACE`."""

    family: str
    row_nodes: int
    group_nodes: int
    name: str
    """What the result calls its method."""
    floored: bool = False
    """Negative curvature is left out of the Laplace approximation's determinant."""
    wrapper: str = "none"

    def core(self) -> _core.Settings:
        return _core.Settings(
            self.family, self.row_nodes, self.group_nodes, self.floored, self.wrapper
        )


def choose_integration(options: Options, rows: _core.Rows, grouped: bool) -> Integration:
    row_effect = options.family.has_row_effect
    if options.nodes is not None and not (row_effect or grouped):
        raise ValueError(
            f"nodes={options.nodes} would be ignored: this model has no random effect to integrate."
        )
    row_nodes = group_nodes = LAPLACE if options.method == "laplace" else EXACT
    if grouped and not rows.allows_quadrature():
        if options.method == "quadrature":
            raise ValueError(
                'method="quadrature" needs one grouping factor with up to two effects, or two '
                'nested factors with one each. Use method="auto" for this model.'
            )
        group_nodes = LAPLACE
    if options.nodes is not None and grouped:
        group_nodes = options.nodes
    elif options.nodes is not None:
        row_nodes = options.nodes

    used = [row_nodes] * row_effect + [group_nodes] * grouped
    rules = dict.fromkeys("laplace" if nodes == LAPLACE else "quadrature" for nodes in used)
    wrapper = "inflated" if rows.has_zero_part() else "none"
    name = "+".join(rules) or "none"
    return Integration(options.family.core, row_nodes, group_nodes, name, wrapper=wrapper)


@contextmanager
def refusing_large_models() -> Iterator[None]:
    try:
        yield
    except _core.TooLarge as error:
        raise DataError(str(error)) from None
