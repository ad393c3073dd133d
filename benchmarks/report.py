"""The Markdown tables that end a run."""

from dataclasses import dataclass, field

from workloads import AGAINST_PEERS, SHAPES


def _markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return ["| " + " | ".join(cells) + " |" for cells in lines]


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

    def add_row(self, table, cells):
        self.tables.setdefault(table, []).append(cells)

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
        for rows in self.tables.values():
            lines += [*_markdown(list(rows[0]), [list(row.values()) for row in rows]), ""]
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
