from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import headrace as hr
from headrace.connectors.files import text, xml_tree
from tests.support.files import read

ITEMS = "<item id='1'><name>Zoë &amp; co</name></item><item id='2'><name>Bo</name></item>"
ROWS = [{"@id": 1, "name": "Zoë & co"}, {"@id": 2, "name": "Bo"}]


@pytest.fixture(params=[5, 2 << 20])
def block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(xml_tree, "_FEED_BYTES", request.param)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"<a>{ITEMS}</a>", {}),
        (f"\ufeff<!DOCTYPE a SYSTEM 'absent.dtd'><a><!-- c --><b>\n{ITEMS}\n</b></a>", {}),
        (f"<a xmlns='urn:x'>{ITEMS}</a>", {}),
        (f"<a xmlns:p='urn:x'>{ITEMS}</a>".replace("item", "p:item").replace("name", "p:name"), {}),
        (f"<a>{ITEMS}</a>".replace("Bo", "<![CDATA[B]]><!-- c -->o"), {}),
        (f"<?xml version='1.0' encoding='ISO-8859-1'?><a>{ITEMS}</a>".encode("latin-1"), {}),
        (f"<a>{ITEMS}</a>".encode("cp1252"), {"encoding": "cp1252"}),
        (f"<a><x y='1'/><x y='2'/>{ITEMS}</a>", {"records": "item"}),
        (f"<a><c>{ITEMS}</c><b>{ITEMS}</b></a>", {"records": "b/item"}),
    ],
)
def test_the_records_are_found(content, options, block_size):
    found = read("a.xml", content, **options)
    assert (found.rows, found.notices) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("<a><b><c>1</c></b></a>", [{"c": 1}]),
        ("<a><c>1</c><d>x</d></a>", [{"c": 1, "d": "x"}]),
        ("<a><c>1</c><c>2</c></a>", [{"c": 1}, {"c": 2}]),
        ("<orders><order><l a='1'/><l a='2'/></order></orders>", [{"l": [{"@a": 1}, {"@a": 2}]}]),
        ("<a/>", []),
    ],
)
def test_small_documents(content, rows):
    assert read("a.xml", content).rows == rows


def test_the_whole_file_decides_the_shape(block_size):
    found = read(
        "a.xml",
        "<a xmlns:dc='urn:dc'><r><tag>x</tag><price>1.50</price><t>own</t><dc:t>other</dc:t></r>"
        "<r><tag>y</tag><tag>z</tag><price unit='EUR'>2</price><t/><p>a <b>b</b> c</p></r></a>",
    )
    assert found.column("tag") == [["x"], ["y", "z"]]
    assert found.column("price") == [
        {"#text": Decimal("1.50"), "@unit": None},
        {"#text": 2, "@unit": "EUR"},
    ]
    assert (found.column("t"), found.column("dc:t")) == (["own", ""], ["other", None])
    assert found.column("p") == [None, {"#text": "a <b>b</b> c"}]


def test_what_is_left_out_is_said():
    assert "'a/title'" in read("a.xml", f"<a><title>T</title>{ITEMS}</a>").said
    assert "stands in 'a'" in read("a.xml", f"<a>{ITEMS}more</a>").said


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"<a><x y='1'/><x y='2'/>{ITEMS}</a>", {}, "several lists: 'x', 'item'. Set the records"),
        (f"<a>{ITEMS}</a>", {"records": "itme"}, "Did you mean 'item'"),
        (f"<a>\n{ITEMS}", {}, "line 2: .* Is the file whole"),
        (f"<a>{ITEMS}</a>".encode("cp1252"), {}, "encoding option"),
        ("<!DOCTYPE a [<!ENTITY e SYSTEM 'secret.txt'>]><a><r>&e;</r></a>", {}, "never expanded"),
        ("<!DOCTYPE a [<!ENTITY e 'x'>]><a><r v='&e;'/></a>", {}, "never expanded"),
        ("<!DOCTYPE a SYSTEM 'a.dtd'><a><r><v>&e;</v></r><r><v/></r></a>", {}, "never expanded"),
        ("<!DOCTYPE a SYSTEM 'a.dtd'><a><r v='x&e;'/><r v='y'/></a>", {}, "never expanded"),
    ],
)
def test_bad_xml_names_its_cause(content, options, message, block_size):
    Path("secret.txt").write_text("secret")
    Path("a.dtd").write_text("<!ENTITY e 'secret'>")
    with pytest.raises(hr.StepError, match=message):
        read("a.xml", content, **options)


def test_a_second_list_late_in_the_file_is_not_dropped(monkeypatch):
    monkeypatch.setattr(xml_tree, "_HEAD_BYTES", 200)
    monkeypatch.setattr(xml_tree, "_FEED_BYTES", 100)
    with pytest.raises(hr.StepError, match="several lists"):
        read("a.xml", f"<a>{ITEMS * 9}<x y='1'/><x y='2'/></a>")


def test_what_is_written():
    rows = [{"@id": 'a"\n', "Fee $": "<&>\r", "1": None}]
    (hr.read(rows) >> hr.write("a.xml", root="fees", records="fee")).run()
    (hr.read(rows) >> hr.write("a.xml", mode="append")).run()
    root = ElementTree.parse("a.xml").getroot()
    assert [(fee.tag, fee.get("id"), fee[0].text) for fee in root] == [("fee", 'a"\n', "<&>\r")] * 2
    assert read("a.xml").rows == rows * 2
    with pytest.raises(hr.StepError, match="row 2, column 'v': .* control character"):
        (hr.read([{"v": "a"}, {"v": "\x01"}]) >> hr.write("b.xml")).run()


def test_rows_are_not_added_to_a_document_with_more_in_it():
    Path("a.xml").write_text(f"<a><title>T</title>{ITEMS}</a>")
    with pytest.raises(hr.StepError, match="no plain table"):
        (hr.read(ROWS) >> hr.write("a.xml", mode="append")).run()
