"""Chooses where factors lose a level, so that no term repeats what earlier terms span.

A term spans every product of a subset of its factors, each reduced by a level. It gets the
products that are new, and these merge by the rule `rest + rest:reduced(f) = rest:f`. The order
of the merges is formulaic's, so that the columns are too.
"""

from functools import lru_cache
from itertools import product

from countmix import limits
from countmix.errors import FormulaError

Block = tuple[tuple[str, bool], ...]
"""A product of variables, each with whether it is reduced; empty for the intercept."""


@lru_cache(maxsize=256)
def choose_blocks(
    terms: tuple[tuple[str, ...], ...], spanning: frozenset[str]
) -> tuple[tuple[Block, ...], ...]:
    """Each term's blocks. `spanning` names the variables whose columns add up to one."""
    if sum(2 ** len(spanning.intersection(term)) for term in terms) > 30 * limits.MAX_COLUMNS:
        raise FormulaError(
            f"The formula has too many columns; the limit is {limits.MAX_COLUMNS:,}."
        )
    seen: set[frozenset[tuple[str, bool]]] = set()
    chosen = []
    for term in terms:
        choices = [[(v, True), None] if v in spanning else [(v, False)] for v in term]
        spanned = [tuple(filter(None, choice)) for choice in product(*choices)]
        chosen.append(tuple(_merged([b for b in spanned if frozenset(b) not in seen])))
        seen.update(map(frozenset, spanned))
    return tuple(chosen)


def _merged(blocks: list[Block]) -> list[Block]:
    done: list[Block] = []
    for block in sorted(blocks, key=len):
        rests = {block[:i] + block[i + 1 :]: v for i, (v, reduced) in enumerate(block) if reduced}
        rest = next((other for other in done if other in rests), None)
        if rest is None:
            done.append(block)
        else:
            done.remove(rest)
            done = _merged([*done, tuple((v, r and v != rests[rest]) for v, r in block)])
    return done
