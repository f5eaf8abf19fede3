"""The manual's table has every connector, with the modes that it has."""

import re
from pathlib import Path

import pytest

from headrace.connectors import registry
from headrace.connectors.documents.places import KINDS
from headrace.connectors.documents.saving import OnRepeat
from headrace.connectors.location import Location

DOCS = Path(__file__).parents[2] / "docs"
TABLE = (DOCS / "connectors.md").read_text().split("\n\n")[2]
HEADER, _, *LINES = ([cell.strip() for cell in line.split("|")[1:-1]] for line in TABLE.split("\n"))
ROWS = [dict(zip(HEADER, line, strict=True)) for line in LINES]

LOCATIONS = {
    **{f".{format}": f"a.{format}" for format in registry._FORMATS},
    **{f"{scheme}://": f"{scheme}:///a.csv" for scheme in [*registry.own_schemes(), "mssql"]},
}


@pytest.mark.parametrize("written", LOCATIONS)
def test_each_format_and_scheme_has_a_row_with_its_modes(written):
    [row] = [row for row in ROWS if f"`{written}`" in row["Location"]]
    connector = registry.connector_for(Location.of(LOCATIONS[written]))
    assert row["Modes"] == (", ".join(connector.modes) or "Only read")
    assert row["Guarantee"]
    assert row["Types"]


def test_store_has_a_row_with_its_places():
    [row] = [row for row in ROWS if "`store`" in row["Connector"]]
    assert [name for name, _ in KINDS.values() if name.lower() not in row["Location"].lower()] == []
    assert row["Modes"].endswith(", ".join(OnRepeat))


def test_its_links_lead_to_headings():
    for page, anchor in re.findall(r"\]\((\w+\.md)#([\w-]+)\)", TABLE):
        headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text(), re.MULTILINE)
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], page
