"""How each kind of random effect is integrated out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from countmix import _core
from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.model.options import Options

EXACT, LAPLACE = 0, 1


@dataclass(frozen=True)
class Integration:
    """Numbers of quadrature nodes, or `EXACT` or `LAPLACE`."""

    family: str
    wrapper: str
    row_nodes: int
    group_nodes: int
    name: str
    """What the result calls its method."""
    floored: bool = False
    """Negative curvature is left out of the Laplace approximation's determinant."""

    def core(self) -> _core.Settings:
        nodes = self.row_nodes, self.group_nodes
        return _core.Settings(self.family, *nodes, self.floored, self.wrapper)


def choose_integration(options: Options, sample: Sample, rows: _core.Rows) -> Integration:
    """`rows` are the sample's."""
    row_effect, grouped = options.family.has_row_effect, bool(sample.groupings)
    if options.nodes is not None and not (row_effect or grouped):
        raise ValueError(
            f"nodes={options.nodes} would be ignored: this model has no random effect to integrate."
        )
    row_nodes = group_nodes = LAPLACE if options.method == "laplace" else EXACT
    # Truncation divides by 1 - P(0), which an approximate P(0) takes to 0 and below.
    if sample.encoding.wrapper.truncates:
        row_nodes = EXACT
    if grouped and not rows.allows_quadrature():
        if options.method == "quadrature":
            raise ValueError(
                'method="quadrature" needs one grouping factor with up to two effects, two '
                "nested factors with one each, or nested intercepts of the count part. Use "
                'method="auto" for this model.'
            )
        group_nodes = LAPLACE
    if options.nodes is not None and grouped:
        group_nodes = options.nodes
    elif options.nodes is not None:
        row_nodes = options.nodes

    used = [row_nodes] * row_effect + [group_nodes] * grouped
    rules = dict.fromkeys("laplace" if nodes == LAPLACE else "quadrature" for nodes in used)
    family, wrapper = options.family.core, sample.encoding.wrapper.name
    return Integration(family, wrapper, row_nodes, group_nodes, "+".join(rules) or "none")


@contextmanager
def refusing_large_models() -> Iterator[None]:
    try:
        yield
    except _core.TooLarge as error:
        raise DataError(str(error)) from None
