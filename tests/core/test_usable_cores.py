"""The default number of threads, on a mock machine whose container has a CPU quota."""

import builtins
import os

import pytest

from countmix.model import options

CGROUP = "/sys/fs/cgroup/"
CORES = 64


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "300000 100000"}, 3),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu.max": "max 100000"}, CORES // 2),
        (version_1("450000"), 5),
        (version_1("-1"), CORES // 2),
        ({}, CORES // 2),
    ],
    ids=str,
)
def test_the_quota_limits_the_default_threads(files, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")

    def redirected(function):
        def call(path, *arguments, **keywords):
            if str(path).startswith(CGROUP):
                path = tmp_path / str(path).removeprefix(CGROUP)
            return function(path, *arguments, **keywords)

        return call

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: CORES)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES // 2), raising=False)
    monkeypatch.setattr(options, "_cores_during", options._cores_during.__wrapped__)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    assert options.read_options().workers == threads
    assert options.read_options(threads=7).workers == 7
