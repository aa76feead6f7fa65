"""A proof as one HTML page, with no script and no other file."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from provisioner.fabric import drawing
from provisioner.fabric.report.curve import curve
from provisioner.fabric.report.diagram import diagram
from provisioner.fabric.report.heat_map import heat_map
from provisioner.fabric.report.markup import Content, table, tag
from provisioner.fabric.verification import Check, Layer, Verification
from provisioner.fabric.words import counted, gbps, size_text

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MEANINGS = {
    "pass": "Every check that applies was carried out, and passed.",
    "fail": "A check failed. The proof goes no further than the first layer that fails.",
    "undecided": "Nothing failed, but a check that applies could not be carried out.",
}


def page(proof: Verification) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"{proof.subject}: {proof.verdict}"),
        tag("style", files(__name__).joinpath("style.css").read_text()),
    )
    body = tag("body", _header(proof), tag("main", *_sections(proof)))
    html = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!doctype html>\n{html}\n"


def _header(proof: Verification) -> Element:
    made = (
        f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, fleet-provisioner {version('fleet-provisioner')}"
    )
    meaning = _MEANINGS[proof.verdict] if proof.ranks else "Judged from saved nccl-tests output."
    return tag(
        "header",
        tag("p", f"Fabric acceptance report · {made}", class_="quiet"),
        tag("h1", proof.subject, " ", _badge(proof.verdict)),
        tag("p", meaning),
        tag("dl", *(tag("div", tag("dt", k), tag("dd", v)) for k, v in _key_figures(proof))),
    )


def _key_figures(proof: Verification) -> Iterator[tuple[str, str]]:
    if proof.fabric:
        yield "Fabric", drawing.headline(proof.fabric)
        if gpus := sum(len(node.gpus) for node in proof.fabric.nodes.values()):
            yield "GPUs", str(gpus)
    if proof.measurements:
        yield "Slowest link", gbps(min(m.gbps for m in proof.measurements))
    for run in proof.runs[:4]:
        if run.largest:
            title = f"{run.collective or 'Bus bandwidth'} at {size_text(run.largest.size)}"
            yield title, f"{min(run.largest.busbw):g} GB/s"


def _sections(proof: Verification) -> Iterator[Element]:
    if proof.suspects:
        items = [tag("li", tag("b", s.subject.capitalize()), " ", s.reason) for s in proof.suspects]
        yield _section("Suspects", tag("ul", *items, class_="suspects"))
    yield _section("Checks", tag("table", *map(_layer_rows, proof.layers), class_="checks"))
    if proof.fabric:
        yield _section("Topology", diagram(proof.fabric, proof.suspects))
    if proof.measurements:
        yield _section("Bandwidth between pairs", heat_map(proof.measurements))
    charts = [
        curve(run, layer.floor, f"{counted(run.ranks, 'rank')} on {counted(run.hosts, 'host')}")
        for layer in proof.layers
        for run in layer.runs
        if any(row.size for row in run.rows)
    ]
    if charts:
        yield _section("Bus bandwidth against message size", *charts)
    if proof.fabric:
        tables = drawing.node_table(proof.fabric), drawing.cable_table(proof.fabric)
        yield _section("Inventory", *(table(header, rows) for header, rows in tables if rows))


def _section(title: str, *content: Content) -> Element:
    return tag("section", tag("h2", title), *content)


def _layer_rows(layer: Layer) -> Element:
    heading = tag("tr", tag("th", layer.name.capitalize(), colspan=3, scope="rowgroup"))
    return tag("tbody", heading, *map(_check_row, layer.checks))


def _check_row(check: Check) -> Element:
    return tag(
        "tr", tag("td", _badge(check.status)), tag("td", check.name), tag("td", check.detail)
    )


def _badge(status: str) -> Element:
    return tag("span", status, class_=f"badge {status}")
