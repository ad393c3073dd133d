"""The Markdown tables that end a run."""

from dataclasses import dataclass, field

from workloads import AGAINST_PEERS, SHAPES


def _markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return ["| " + " | ".join(c.replace("|", r"\|") for c in cells) + " |" for cells in lines]


def _seconds(timing):
    return f"{timing.seconds:.3g}" if timing.loglik is not None else f"over {timing.seconds:g}"


def _loglik(timing):
    return "" if timing.loglik is None else f"{timing.loglik:.3f}"


@dataclass
class Report:
    """Timings by workload name and library; our peak memory and neighbours by workload name."""

    timings: dict = field(default_factory=dict)
    memory: dict = field(default_factory=dict)
    neighbours: dict = field(default_factory=dict)
    sentences: list = field(default_factory=list)
    tables: dict = field(default_factory=dict)

    def add_row(self, caption, cells):
        rows = self.tables.setdefault(caption, {})
        rows[len(rows)] = cells

    def add_cells(self, caption, cells):
        """To the row that the first cell names."""
        rows = self.tables.setdefault(caption, {})
        rows.setdefault(next(iter(cells.values())), {}).update(cells)

    def lines(self):
        peers = _markdown(
            [
                *("workload", "rows", "countmix (s)", "peers (s)", "speed-up", "target"),
                *("peak memory (× design)", "log-likelihood", "fastest peer's"),
            ],
            [self._against_peers(w) for w in AGAINST_PEERS if (w.name, "countmix") in self.timings],
        )
        shapes = _markdown(
            ["workload", "rows", "seconds", "neighbour", "cost per row and column", "limit"],
            [self._against_neighbour(*pair) for pair in SHAPES if pair[0].name in self.neighbours],
        )
        lines = ["", *peers, "", *shapes, ""]
        for caption, rows in self.tables.items():
            header = list(dict.fromkeys(name for row in rows.values() for name in row))
            cells = [[row.get(name, "") for name in header] for row in rows.values()]
            lines += [caption, "", *_markdown(header, cells), ""]
        return [*lines, *self.sentences]

    def _against_peers(self, workload):
        ours = self.timings[workload.name, "countmix"]
        peers = {p: t for p in workload.peers if (t := self.timings.get((workload.name, p)))}
        speed_up = peer_loglik = memory = ""
        if peers:
            fastest = min(peers.values(), key=lambda timing: timing.seconds)
            ratio = fastest.seconds / ours.seconds
            speed_up = "over " * (fastest.loglik is None) + f"{ratio:.1f}×"
            speed_up += " (missed)" * (ratio < workload.target)
            peer_loglik = _loglik(fastest)
        if (peak := self.memory.get(workload.name)) is not None:
            memory = f"{peak / 1e6:.0f} MB ({peak / (8 * workload.rows * ours.columns):.2f})"
        return [
            *(workload.name, f"{workload.rows:,}", _seconds(ours)),
            ", ".join(f"{peer} {_seconds(timing)}" for peer, timing in peers.items()),
            *(speed_up, f"{workload.target:g}×", memory, _loglik(ours), peer_loglik),
        ]

    def _against_neighbour(self, workload, neighbour):
        ours, plain = self.timings[workload.name, "countmix"], self.neighbours[workload.name]
        size = (workload.rows * ours.columns) / (neighbour.rows * plain.columns)
        ratio = ours.seconds / plain.seconds / size
        return [
            *(workload.name, f"{workload.rows:,}", _seconds(ours)),
            f"{neighbour.name} {_seconds(plain)}",
            f"{ratio:.2f}×" + " (missed)" * (ratio > workload.target),
            f"{workload.target:g}×",
        ]
