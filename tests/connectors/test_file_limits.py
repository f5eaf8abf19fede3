"""Past a limit the refusal is quick and clear, and takes little memory."""

import gzip
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

CAP = 1024 << 20
MEGABYTE = 1 << 20
CAPPED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
runpy.run_module("headrace", run_name="__main__")
"""


def packed(name, start, filler, megabytes):
    """Far more than the cap once it is unpacked."""
    member = gzip.compress(filler * (MEGABYTE // len(filler)))
    Path(name).write_bytes(gzip.compress(start) + member * megabytes)


def zip_bomb(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 40 * MEGABYTE)


def far_cell(name):
    with xlsxwriter.Workbook(name) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "b")


def text(content):
    return lambda name: Path(name).write_text(content)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
CASES = {
    "field.csv.gz": (lambda n: packed(n, b'a,b\n1,"', b"x", 4000), "longer than 128 MB"),
    "field.jsonl.gz": (lambda n: packed(n, b'{"a":"', b"x", 4000), "longer than 128 MB"),
    "field.json.gz": (lambda n: packed(n, b'[{"a":"', b"x", 4000), "longer than 128 MB"),
    "field.xml.gz": (lambda n: packed(n, b"<a><b>", b"x", 4000), "too long|too big|huge"),
    "record.xml.gz": (lambda n: packed(n, b"<rows><row>", b"<c>some text</c>", 4000), "16 MB"),
    "spaces.json.gz": (lambda n: packed(n, b"[", b" ", 4000), "500 times its size"),
    "columns.csv": (text("a," * 3_000_000 + "a\n"), "the limit is 20000"),
    "keys.json": (text(str([{f"k{n}": 1} for n in range(50_000)]).replace("'", '"')), "2000 diff"),
    "names.xml": (
        text(f"<rows>{''.join(f'<row><k{n}/></row>' for n in range(9999))}</rows>"),
        "2000",
    ),
    "deep.json": (text('[{"a":' + "[" * 10**6 + "]" * 10**6 + "}]"), "nested too deeply"),
    "deep.xml": (text("<a>" * 10**5 + "</a>" * 10**5), "depth"),
    "laughs.xml": (text(f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e10;</a>'), "never expanded"),
    "bomb.xlsx": (zip_bomb, "500 times its size"),
    "far.xlsx": (far_cell, "limit"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n == "spaces.json.gz")) for n in CASES]
)
def test_past_a_limit(name):
    make, message = CASES[name]
    make(name)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "copy", name, "out.parquet"],
        capture_output=True,
        text=True,
        timeout=120,
        # Arrow's own allocator reserves a gigabyte that it does not use.
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
    )
    assert done.returncode == 1, done.stderr
    assert re.search(message, done.stderr), done.stderr
    assert not Path("out.parquet").exists()


def test_what_real_files_need_is_within_the_limits(cli):
    deep = "[" * 200 + "1" + "]" * 200
    Path("a.json").write_text(content := f'[\n{{"a":"{"x" * 20 * MEGABYTE}","b":{deep}}}\n]\n')
    cli("copy", "a.json", "a.parquet")
    cli("copy", "a.parquet", "b.json")
    assert Path("b.json").read_text() == content
