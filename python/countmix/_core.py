"""Stands in for the build of the C++ core that suits this processor."""

import importlib
import os
import sys

_cpu = importlib.import_module("countmix._cpu")
_build = "avx2" if _cpu.has_avx2 and os.environ.get("COUNTMIX_SIMD") != "baseline" else "baseline"
sys.modules[__name__] = importlib.import_module(f"countmix._core_{_build}")
