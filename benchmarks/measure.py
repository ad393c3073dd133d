"""Time and peak memory of one library on one workload."""

import ctypes
import multiprocessing
import re
import subprocess
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from glmmtmb import run_glmmtmb
from libraries import LIBRARIES

SECONDS_OF_ROUNDS, LEAST_ROUNDS = 2, 3


@dataclass(frozen=True)
class Timing:
    """Without `loglik` the fit was ended at the time limit, and `seconds` is a lower bound."""

    seconds: float
    loglik: float | None = None
    columns: int = 0


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def warm_up(library, workload):
    """Pays for imports and thread pools on a small version of the workload."""
    small = replace(workload, rows=min(workload.rows, 1000))
    LIBRARIES[library](small.model, small.data())


def _timing(seconds, result):
    errors, loglik = result
    assert np.all(np.asarray(errors) > 0), f"standard errors are missing: {errors}"
    return Timing(seconds, float(loglik()), len(errors))


def time_once(library, workload, data):
    start = time.perf_counter()
    result = LIBRARIES[library](workload.model, data)
    return _timing(time.perf_counter() - start, result)


def time_rounds(benchmark, library, workload):
    """The best of the rounds that fit in about two seconds: one, for a slow fit."""
    data = workload.data()
    warm_up(library, workload)
    benchmark.group = workload.name
    first = time_once(library, workload, data)
    rounds = min(int(SECONDS_OF_ROUNDS / first.seconds), 200)
    if rounds == 0:
        return first
    result = benchmark.pedantic(LIBRARIES[library], (workload.model, data), rounds=rounds)
    return _timing(min(benchmark.stats.stats.min, first.seconds), result)


def best_times(*calls):
    """The calls take turns, so that a busy spell slows them alike."""
    best, rounds, end = np.full(len(calls), np.inf), 0, time.perf_counter() + SECONDS_OF_ROUNDS
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        for place, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[place] = min(best[place], time.perf_counter() - start)
        rounds += 1
    return best


def _serve(connection, task, library, workload):
    warnings.simplefilter("ignore")
    warm_up(library, workload)
    data = workload.data()
    connection.send("ready")
    connection.send(task(library, workload, data))


def _in_new_process(task, library, workload, time_limit=None):
    """The task's answer, or None if it passes the limit, which starts once the data are made."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, task, library, workload))
    process.start()
    sender.close()
    try:
        receiver.recv()
        return receiver.recv() if receiver.poll(time_limit) else None
    finally:
        process.kill()
        process.join()
        receiver.close()


def time_with_limit(library, workload):
    timing = _in_new_process(time_once, library, workload, workload.time_limit)
    return timing or Timing(workload.time_limit)


def time_glmmtmb(library, workload):
    model, limit = workload.model, workload.time_limit
    try:
        seconds, loglik, errors = run_glmmtmb(library, model, workload.data(), limit)
    except subprocess.TimeoutExpired:
        return Timing(limit)
    return _timing(seconds, (errors, lambda: loglik))


def _resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak_growth(call):
    # Hand back what the simulator freed, which the fit could reuse unseen, and reset the peak.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_bytes("VmRSS")
    call()
    return _resident_bytes("VmHWM") - before


def _peak_growth(library, workload, data):
    return peak_growth(lambda: LIBRARIES[library](workload.model, data))


def peak_memory(library, workload):
    """Resident bytes beyond the frame, as Linux counts them: the core allocates outside Python."""
    return _in_new_process(_peak_growth, library, workload)
