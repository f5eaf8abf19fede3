"""CSV, JSON and XML, cut into blocks anywhere, beside the standard library's readers."""

import csv
import io
import json
from decimal import Decimal
from unittest.mock import patch
from xml.etree import ElementTree

from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import json_stream, text, xml_tree
from tests.support.fuzzing import Refused, damaged, fuzz, outcome, soup

BLOCKS = st.sampled_from([3, 16, 2 << 20])


def converted(content, block, format, **options):
    """The rows as JSON has them."""
    written = io.BytesIO()
    source = io.BytesIO(content.encode(errors="surrogateescape"))
    with (
        patch.object(text, "BLOCK_BYTES", block),
        patch.object(json_stream, "_FIRST_WINDOW", min(block, 4096)),
        patch.object(xml_tree, "_FEED_BYTES", block),
    ):
        (hr.read(source, format=format, **options) >> hr.write(written, format="jsonl")).run()
    return list(map(exact, written.getvalue().decode().split("\n")[:-1]))


def exact(content):
    def once(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return {name: value for name, value in pairs if value is not None}

    return json.loads(content, parse_float=Decimal, parse_constant=str, object_pairs_hook=once)


MESS = soup(
    *("a,b\n", "1,2\n", "x;y\n", "1;2,5\n", "sep=;\n", "Total", "id", "7", "1.5", "31.01.2024"),
    *',;|\t" \n\r\\#=\0é\ufeff\udcff',
    "\r\n",
    '""',
)
LAYOUTS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.just(False),
        "skip": st.integers(0, 2),
        "skip_footer": st.integers(1, 2),
        "escape": st.just("\\"),
        "keep_blank_rows": st.just(True),
    },
)


@fuzz(60, MESS, LAYOUTS | st.just({"header_rows": 2}), st.sampled_from([3, 16]))
def test_any_csv_is_read_the_same_wherever_it_is_cut(content, options, block):
    whole = outcome(converted, content, 2 << 20, "csv", **options)
    assert outcome(converted, content, block, "csv", **options) == whole


FIELDS = st.text("ab ,;|\t\"'\\\n\ré", max_size=4).map("f{}f".format)


@fuzz(
    60,
    st.lists(st.tuples(FIELDS, FIELDS, FIELDS), min_size=1, max_size=5),
    st.sampled_from(",;|\t"),
    st.sampled_from([{}, {"doublequote": False, "escapechar": "\\"}]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    BLOCKS,
)
def test_csv_of_any_dialect_is_found_out(rows, delimiter, escaping, quoting, block):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, **escaping).writerows(["xyz", *rows])
    options = {"escape": "\\"} if escaping else {}
    found = converted(file.getvalue(), block, "csv", **options)
    assert found == [dict(zip("xyz", row, strict=True)) for row in rows]


KEYS = st.sampled_from(["a", "b", 'q"', "\\", "},{", "é"])
SCALARS = st.sampled_from(
    [None, True, 0, -7, 2**63, 10**40, 1.5, 1e-7, 1e300, 0.1 + 0.2]
) | st.text('x"\\/,:[]{}\né😀', max_size=4)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
RECORDS = st.lists(
    st.dictionaries(KEYS, VALUES, max_size=3).map(lambda one: {"id": 1, **one}),
    min_size=1,
    max_size=3,
)
JSON_WORDS = [*'"\\,:[]{}-.e0 \n\0', "\\u", "\\ud800", "null", "NaN", "\udcff", '{"id": 1}']


def agrees(found, oracle, content):
    """What Python refuses is refused, and what is read has Python's values."""
    try:
        content.encode()
        expected = oracle(content)
    except ValueError:
        return found is Refused
    return found is Refused or found == expected


@fuzz(50, RECORDS, st.booleans(), st.sampled_from([None, 1]), BLOCKS)
def test_json_has_pythons_values(records, only_ascii, indent, block):
    content = json.dumps({"n": "[", "data": records}, ensure_ascii=only_ascii, indent=indent)
    assert converted(content, block, "json") == exact(content)["data"]


@fuzz(100, damaged(RECORDS.map(json.dumps), *JSON_WORDS), BLOCKS)
def test_damaged_json_is_refused_or_read_as_python_does(content, block):
    def records(content):
        return whole if isinstance(whole := exact(content), list) else [whole]

    assert agrees(outcome(converted, content, block, "json"), records, content)


@fuzz(60, damaged(RECORDS.map(lambda all: "\n".join(map(json.dumps, all))), *JSON_WORDS), BLOCKS)
def test_damaged_json_lines_are_refused_or_read_as_python_does(content, block):
    def records(content):
        return [exact(line) for line in content.split("\n") if line.strip()]

    assert agrees(outcome(converted, content, block, "jsonl"), records, content)


XML_FIELDS = soup(
    *("<b>x</b>", "<b>y&amp;</b>", "<b/>", '<b u="v">w</b>', "<c><b>z</b></c>", "<p:b>k</p:b>"),
    *("<b><![CDATA[</r>]]></b>", "<!-- <r> -->", "<?pi ?>", "mixed", "<r>é</r>", "\n"),
    most=4,
)
DOCUMENTS = st.lists(XML_FIELDS.map('<r n="q">{}</r>'.format), min_size=2, max_size=4).map(
    lambda records: f'<a xmlns:p="urn:p">{"".join(records)}</a>'
)


@fuzz(80, damaged(DOCUMENTS, *'<>/&;"= \0', "&#0;", "]]>", "<r>", "</r>"), st.sampled_from([3, 16]))
def test_xml_is_read_the_same_wherever_it_is_cut_and_only_if_python_takes_it(content, block):
    found = outcome(converted, content, 2 << 20, "xml")
    assert outcome(converted, content, block, "xml") == found
    try:
        ElementTree.fromstring(content)
    except ElementTree.ParseError:
        assert found is Refused


@fuzz(30, DOCUMENTS, BLOCKS)
def test_xml_loses_no_record_and_no_text(content, block):
    root, found = ElementTree.fromstring(content), converted(content, block, "xml")
    assert len(found) == len(root)
    for record, row in zip(root, found, strict=True):
        texts = json.dumps(row, ensure_ascii=False).replace("&amp;", "&")
        assert [
            t for t in record.itertext() if "<" not in t and t.strip().split("\n")[0] not in texts
        ] == []
