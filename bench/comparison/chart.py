"""The results as a chart in SVG: a bar for each workload that both sides have run."""

import math
from xml.etree import ElementTree

from .catalog import UsageError
from .results import Results, mean_of

LINE = 20
LETTER = 7.3
"""The width of a letter of the labels."""
TOP = 3 * LINE
BARS = 440
INK, GRID, FASTER, SLOWER = "#1f2328", "#d1d9e0", "#2f6fb7", "#c4552d"


def legible(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in text)


class Drawing:
    def __init__(self, width: float, height: float, title: str) -> None:
        self.root = ElementTree.Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "width": f"{width:g}",
                "height": f"{height:g}",
                "viewBox": f"0 0 {width:g} {height:g}",
                "role": "img",
                "font-family": "sans-serif",
                "font-size": "12",
                "fill": INK,
            },
        )
        self.add("title", title)
        # A page's own background may be dark.
        self.add("rect", width=width, height=height, fill="white")

    def add(self, tag: str, text: str = "", **attributes: str | float) -> None:
        element = ElementTree.SubElement(self.root, tag)
        element.text = legible(text)
        for name, value in attributes.items():
            written = value if isinstance(value, str) else f"{round(value, 1):g}"
            element.set(name.replace("_", "-"), written)

    def __str__(self) -> str:
        ElementTree.indent(self.root)
        return f"{ElementTree.tostring(self.root, encoding='unicode')}\n"


def chart(results: Results) -> str:
    rows = [results.row(workload) for workload in results.workloads()]
    bars = [(row.ratio, row) for row in rows if row.ratio]
    if not bars:
        raise UsageError("there is no chart: no workload is measured on both sides")
    bars.sort(key=lambda bar: -bar[0])
    modes = {mode for _, row in bars for mode in row.peers}
    peer = "the faster of Inductor's two modes"
    if len(modes) == 1:
        peer = f"Inductor's {min(modes)} mode"
    notes = [f"{mean_of(rows)}. PyTorch is {peer}."]
    if any(len(row.peers) < len(modes) for _, row in bars):
        notes.append("* Only one of the modes is measured.")

    left = LINE + LETTER * max(len(str(row.workload)) for _, row in bars)
    bottom = TOP + LINE * len(bars)
    most = math.ceil(bars[0][0])
    unit = BARS / most
    title = f"Training steps on {results.device}: times faster than torch.compile"
    width = max(left + BARS + 3 * LINE, LINE + 8.5 * len(title))
    drawing = Drawing(math.ceil(width), bottom + LINE * (len(notes) + 1.5), title)
    drawing.add("text", title, x=LINE / 2, y=1.5 * LINE, font_size=14, font_weight=600)

    for tick in sorted({1, *range(0, most + 1, math.ceil(most / 8))}):
        x, color = left + unit * tick, INK if tick == 1 else GRID
        drawing.add("line", x1=x, x2=x, y1=TOP - 4, y2=bottom, stroke=color)
        drawing.add("text", f"{tick}×", x=x, y=TOP - 8, text_anchor="middle")
    for place, (ratio, row) in enumerate(bars):
        y, length = TOP + LINE * place, unit * ratio
        color = FASTER if ratio >= 1 else SLOWER
        mark = "*" if len(row.peers) < len(modes) else ""
        drawing.add(
            "text",
            str(row.workload),
            x=left - 6,
            y=y + 14,
            text_anchor="end",
            font_family="monospace",
        )
        drawing.add("rect", x=left, y=y + 3, width=length, height=LINE - 6, fill=color)
        drawing.add("text", f"{ratio:.2f}×{mark}", x=left + length + 5, y=y + 14)
    for place, note in enumerate(notes):
        drawing.add("text", note, x=LINE / 2, y=bottom + LINE * (place + 1.5))
    return str(drawing)
