import sys
from pathlib import Path

import pytest

import headrace as hr
from headrace.workflows.loading import load
from headrace.workflows.request import Request
from tests.support.runs import files

ESCAPES = ["/etc/a.csv", "../a.csv", "a/../../a.csv", "~/a.csv", "link/a.csv", "*/../../*.csv"]
ESCAPES += ["-", ".env", "steps_here.py", "a.YAML", "sqlite:///a.db", "http://127.0.0.1:1/a.csv"]
ESCAPES += ["l*/outside.csv", "lin[k]/*.csv", "sub", "a.yam[l]", "alias.csv", "prepare.sql"]
USES = {
    "a_yaml": "{inputs: {x: ''}, steps: [read: '${input.x}']}",
    "b_yaml": "{inputs: {x: ''}, connections: {c: '${input.x}'}, steps: [sql: SELECT 1, write: c]}",
    "c_yaml": "{inputs: {x: ''}, steps: [run_workflow: {file: a.yaml, inputs: {x: '${input.x}'}}]}",
    "d_yaml": "{inputs: {x: '', y: '${input.x}'}, steps: [read: '${input.y}']}",
    "e_yaml": "{inputs: {x: ''}, steps: [sql: {query: FROM t, sources: {t: '${input.x}'}}]}",
    "f_yaml": "{inputs: {x: ''}, rejects: '${input.x}', steps: [sql: SELECT 1]}",
    "g_py": "import headrace as hr\n@hr.workflow\ndef w(x: str): return hr.read(f'{x}')",
}


@pytest.fixture(autouse=True)
def _folder(_in_a_scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files(**USES)
    Path("flows/link").symlink_to("..")
    Path("flows/sub").mkdir()
    for name in ("outside.csv", "flows/.env", "flows/.hidden.csv"):
        Path(name).touch()
    Path("flows/sub/a.csv").symlink_to("../../outside.csv")
    Path("flows/alias.csv").symlink_to(".hidden.csv")


def confined(file, value):
    root = Path("flows").resolve()
    return load(Request.of_file(root / file, {"x": value}, root, confined_to=str(root)))


@pytest.mark.parametrize("file", [name.replace("_", ".") for name in USES])
def test_an_input_stays_in_the_folder_wherever_it_is_used(file):
    confined(file, "data/day 1.csv")
    for value in ESCAPES:
        with pytest.raises(hr.UsageError, match="inside the folder"):
            confined(file, value)


@pytest.mark.parametrize(
    ("place", "fine", "refused"),
    [
        ("/data/in/${input.x}.csv", "2027/a", ["../a", "a/../../b"]),
        ("postgresql://db/${input.x}", "shop", ["shop?host=other", "a@b"]),
        ("postgresql://${input.x}/shop", None, ["db"]),
        ("https://example.com/${input.x}", "a/../b", [".."]),
        ("scripts/${input.x}.sql.csv", "a", [".a", "../a"]),
        ("https://${input.x}/a", None, ["example.com"]),
        ("sqlite:///${input.x}", "a.db", ["/tmp/a.db", "../a.db"]),
    ],
)
def test_what_the_file_names_before_it_is_the_limit(place, fine, refused):
    table = ", table: t" * place.startswith(("postgresql", "sqlite"))
    files(a_yaml=f"{{inputs: {{x: ''}}, steps: [read: {{source: '{place}'{table}}}]}}")
    assert fine is None or confined("a.yaml", fine)
    for value in refused:
        with pytest.raises(hr.UsageError, match="inside the folder|cannot be a part"):
            confined("a.yaml", value)


def test_a_workflow_may_allow_more_and_other_inputs_are_free():
    files(
        a_yaml="{inputs: {x: {anywhere: true}}, steps: [read: '${input.x}']}",
        b_yaml="{inputs: {x: ''}, steps: [sql: SELECT $x AS x]}",
        g_py=USES["g_py"].replace("workflow", "workflow(anywhere=['x'])"),
    )
    Path("outside.csv").write_text("n\n1\n")
    for file in ("a.yaml", "g.py"):
        assert confined(file, "../outside.csv").run().to_pylist() == [{"n": 1}]
    files(h_py="import headrace as hr\n@hr.workflow\ndef w(x: str): return hr.sql('SELECT $x')")
    for prose in ("...and so", "ann@example.com", "", "x" * 5000):
        confined("h.py", prose)
    files(c_yaml="{inputs: {x: 80}, steps: [read: 'http://example.com:${input.x}/a']}")
    with pytest.raises(hr.UsageError, match="inside the folder"):
        confined("c.yaml", "22")
    assert confined("b.yaml", "/etc/passwd").run().to_pylist() == [{"x": "/etc/passwd"}]
