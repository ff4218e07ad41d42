"""Rendering the templates. A page inlines its style and script, and may load no other file."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from trec_rag.core.records.answers import NEAREST_LABEL, origin, source_name
from trec_rag.core.storage.files import safe_name
from trec_rag.core.text.markup import Cited, html_of

# The size of the plotting area, in SVG units.
_WIDTH, _HEIGHT = 300, 90
_BINS = 20

_TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def page_name(topic_id: str) -> str:
    return f"topics/{safe_name(topic_id)}.html"


class _Bars(NamedTuple):
    """An SVG path for the highlighted bars, one for the other bars, and the y axis's range."""

    strong: str
    faint: str
    low: float
    high: float

    def y(self, value: float) -> float:
        return round(_HEIGHT * (self.high - value) / ((self.high - self.low) or 1), 1)


class _Histogram(NamedTuple):
    bars: _Bars
    low: float
    high: float
    mean: float

    @property
    def mean_x(self) -> float:
        return round(_WIDTH * (self.mean - self.low) / (self.high - self.low), 1)


def _bars(values: Sequence[tuple[float, bool]], low: float, high: float, base: float) -> _Bars:
    """Draw each (value, is_highlighted) pair as a bar that starts at `base`."""
    scale, step = _Bars("", "", low, high), _WIDTH / len(values)
    width = step * 0.8 if step > 3 else step
    paths = {True: "", False: ""}
    for number, (value, strong) in enumerate(values):
        if value != base:
            foot, head = scale.y(base), scale.y(value)
            paths[strong] += f"M{number * step:.2f} {foot}V{head}h{width:.2f}V{foot}z"
    return _Bars(paths[True], paths[False], low, high)


def _histogram(values: Iterable[float | None], least_high: float = 0) -> _Histogram | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    low, high = min(0, *known), max(least_high, *known) or 1
    counts = Counter(min(int(_BINS * (value - low) / (high - low)), _BINS - 1) for value in known)
    heights = [(counts[bin], True) for bin in range(_BINS)]
    return _Histogram(
        _bars(heights, 0, max(counts.values()), 0), low, high, sum(known) / len(known)
    )


def _differences(deltas: Sequence[float]) -> _Bars:
    limit = max(map(abs, deltas)) or 1
    return _bars([(delta, delta > 0) for delta in sorted(deltas, reverse=True)], -limit, limit, 0)


def _format_number(value: float | None, form: str = ",.0f") -> str:
    return "–" if value is None else format(value, form)


def _format_setting(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool | None):
        return str(value).lower()
    text = str(value)
    return text[:19] + "…" if text.startswith("sha256:") else text


def _html_of(statements: list[Cited]) -> str:
    # A macro's result is Jinja's Markup, which would escape the HTML that it is added to.
    return html_of([Cited(parts, str(citation)) for parts, citation in statements])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    environment.globals |= {
        "style": (_TEMPLATES / "report.css").read_text(encoding="utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "plots": {"bars": _bars, "differences": _differences, "histogram": _histogram},
        "Cited": Cited,
        "NEAREST_LABEL": NEAREST_LABEL,
    }
    environment.filters |= {
        "figure": _format_number,
        "html_of": _html_of,
        "origin": origin,
        "source_name": source_name,
        "page": page_name,
        "setting": _format_setting,
    }
    return environment
