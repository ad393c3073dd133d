"""Runs tutorial.md and structure.md, and renews their printed output and their pictures.

A text block gets what the Python block before it prints. `images/a-b.png` is the figure `a_b`.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"^(```python\n(.*?)^```\n)(\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def renew(page: Path) -> None:
    namespace: dict[str, Any] = {}

    def run(example: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example[2], namespace)
        output = re.sub(r" +\n", "\n", printed.getvalue())
        return f"{example[1]}\n```text\n{output}```\n" if example[3] else example[1]

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = EXAMPLE.sub(run, page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    for name in re.findall(r"\(images/(.+?)\.png\)", text):
        path = DOCS / "images" / f"{name}.png"
        namespace[name.replace("-", "_")].savefig(path, dpi=100)
        small = Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        small.save(path, optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("tutorial.md", "structure.md"):
        renew(DOCS / name)
