"""Many responses, fitted a batch at a time here or on the workers of a Dask client."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from countmix.model.many.refits import RefitPlan, Refits, fit_columns
from countmix.model.many.responses import ResponseBatch, Responses
from countmix.model.many.separated_responses import with_separated_pvalues
from countmix.progress import progress_bar

_TASKS_PER_THREAD = 4
_TASK_CELLS = 2**19


def fit_responses(plan: RefitPlan, responses: Responses, client: Any) -> Refits:
    options, total, parts = plan.options, len(responses.counts.labels), []
    with progress_bar(options.progress, "Fitting", "responses", total) as bar:
        here = (_fit(plan, batch, bar.under_way) for batch in responses.batches(options.workers))
        for part in here if client is None else _fit_on_client(client, plan, responses):
            parts.append(part)
            bar.advance(len(part.status))
    return Refits.join(parts)


def _fit_on_client(client: Any, plan: RefitPlan, responses: Responses) -> Iterator[Refits]:
    """In order. Only a few batches are under way at once, which bounds the memory used."""
    if not hasattr(client, "nthreads"):
        raise ValueError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    tasks = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
    size = min(len(responses.counts.labels) // tasks, _TASK_CELLS // responses.counts.length)
    # A task and not scattered data, so that the scheduler can restore it if a worker is lost.
    shared = client.submit(_for_one_thread, plan, pure=False)
    running: deque[Any] = deque()
    for batch in responses.batches_of(max(size, 1)):
        running.append(client.submit(_fit, shared, batch, pure=False))
        if len(running) > tasks:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _for_one_thread(plan: RefitPlan) -> RefitPlan:
    return replace(plan, options=replace(plan.options, threads=1))


def _fit(
    plan: RefitPlan, batch: ResponseBatch, progress: Callable[[int], None] | None = None
) -> Refits:
    refits = fit_columns(plan, batch.counts, batch.offsets, progress=progress)
    return with_separated_pvalues(plan, refits, batch.counts, batch.offsets)
