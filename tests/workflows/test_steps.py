import json
import sys
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

import headrace as hr
from headrace.cli.workflows import check
from headrace.workflows import registry
from headrace.workflows.loading import load
from headrace.workflows.request import Request
from headrace.workflows.schema import json_schema
from tests.support.runs import eventually, files

MINE = """
from collections.abc import Sequence
from datetime import date
from pathlib import Path
import headrace as hr

@hr.register
def numbers(*, count: int = 3) -> list[int]:
    "Count up."
    return list(range(count))

@hr.register("shop.add")
def add(number: int, amount: int, context: hr.Context, *, twice=False) -> int:
    return number + amount * (1 + twice)

@hr.register
def echo(*, day: date, tags: list[str], file: Path, code: str, ids: Sequence[int]) -> tuple:
    return day.isoformat(), tags, file.parent.name, code, list(ids)

@hr.register
def cheap(most: int) -> hr.Step[hr.Table, hr.Table]:
    return hr.where("n <= $most", most=most)

def total(numbers: list[int]) -> int: return sum(numbers)
def shout(text: str) -> str: return text.upper()
def is_odd(number): return number % 2
def pick(value): return len
def fail(value): raise KeyError("no")
def minus_one(error): return -1
"""


@pytest.fixture(autouse=True)
def _nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "_registered", {})
    yield
    registry._installed.cache_clear()


def built(steps, head="", inputs=None, **overrides):
    files(mine_py=MINE, a_yaml=f"modules: [mine]\n{head}\nsteps: {steps}")
    changes = {name.replace("__", "."): value for name, value in overrides.items()}
    return load(Request.of_file(Path("flows/a.yaml"), inputs or {}, overrides=changes))


TOTAL, LEN = 'call: "mine:total"', 'call: "builtins:len"'


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("[numbers]", [0, 1, 2]),
        ("[fanout: [numbers: &n {count: 1}, numbers: {<<: *n}]]", ([0], [0])),
        ("[numbers: 2, each: {step: {shop.add: {amount: 5, twice: true}}}]", [10, 11]),
        ("[numbers, each: {step: [shop.add: 1, shop.add: 2], concurrency: 2}]", [3, 4, 5]),
        ('[numbers, filter_each: "mine:is_odd"]', [1]),
        ('[numbers, each_slice: {call: "mine:total", size: 2}]', [1, 2]),
        (f"[numbers: 4, fanout: [{TOTAL}, {LEN}], split: [shop.add: 1, shop.add: 2]]", (7, 6)),
        (f"[numbers, fanout: {{steps: [{TOTAL}], concurrent: true}}]", (3,)),
        (f"[numbers: 4, sequence: [{TOTAL}, {LEN}]]", 4),
        (f"[numbers: 4, when: {{test: $full, step: {{{TOTAL}}}, otherwise: {{{LEN}}}}}]", 4),
        (f'[numbers: 4, when: {{test: {{call: "builtins:len"}}, step: {{{TOTAL}}}}}]', 6),
        (f"[numbers: 4, route: {{cases: {{str: {{{LEN}}}, list: {{{TOTAL}}}}}}}]", 6),
        ('[numbers: 4, choose: "mine:pick"]', 4),
        (f"[numbers: 4, background: {{{LEN}}}, {TOTAL}]", 6),
        ('[{call: "mine:fail", or_else: {numbers: 1}}]', [0]),
        ('[{call: "mine:fail", recover: {call: "mine:minus_one", on: "builtins:KeyError"}}]', -1),
        ('[{numbers: 1, ensure: "builtins:len", tap: "mine:total", timeout: 1m}]', [0]),
        (
            "[echo: {day: 2027-01-31, tags: [a, b], file: x.csv, code: '007', ids: [1]}]",
            ("2027-01-31", ["a", "b"], "flows", "007", [1]),
        ),
    ],
)
def test_any_step_works_from_yaml_and_fits_the_schema(steps, expected):
    assert built(steps, "inputs: {full: false}").run() == expected
    text = Path("flows/a.yaml").read_text().replace(" on:", ' "on":').replace("2027-01-31", "x")
    jsonschema.validate(yaml.safe_load(text), json_schema())


def test_stages_and_a_registered_maker_of_steps():
    stages = "[stage: {name: a, processors: numbers, convert: {shop.add: 1}}]"
    [task] = built(f"[pipeline: {{name: p, stages: {stages}}}]").run()
    assert (task.processed, task.converted) == ([0, 1, 2], [1, 2, 3])
    assert built("[sql: FROM range(5) t(n), cheap: 0]").run().to_pylist() == [{"n": 0}]


@pytest.mark.parametrize(
    "text",
    [
        "steps: [wher: a]",
        "steps: [{read: a.csv, where: b}]",
        "steps: [each: {call: a, concurrency: many}]",
        "steps: [fanout: [write: {mode: append}]]",
        "{steps: [read: a.csv], shedule: x}",
    ],
)
def test_the_schema_refuses_mistakes(text):
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), schema)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("\n- numbrs", "4: no step 'numbrs'. Did you mean 'numbers'"),
        ("\n- numbers:\n    cont: 1", "5: no option 'cont' in numbers. Did you mean 'count'"),
        ("\n- numbers: many", "4: count must be a whole number"),
        ("\n- numbers\n- shop.add", "5: shop.add needs the option 'amount'"),
        ("\n- numbers\n- call: mine:shout", "5: shout takes a str, and would get a list"),
        ("\n- read: a.csv\n- shop.add: 1", "5: .*would get a Table. Put it inside each"),
        (
            "\n- numbers\n- fanout:\n  - call: mine:total\n  - write: a.csv",
            "7: write needs a table",
        ),
        ("\n- read: a.csv\n- run_program: [ls]", "5: run_program would drop the table"),
        ("\n- run_program: ls -l", "4: run_program takes a list"),
        ("\n- numbers: 1\n  retri: 2", "4: no setting 'retri'. Did you mean 'retry'"),
        ("\n- when: {test: $ful, step: numbers}", "4: no input 'ful'"),
        ("\n- run_workflow: a.yaml", "4: a.yaml would run itself"),
        ("\n- read: ${connection.shop}", "4: no connection 'shop'"),
    ],
)
def test_a_mistake_has_its_line(steps, message):
    with pytest.raises(hr.UsageError, match=f"a.yaml:{message}"):
        built(steps)


def test_overrides_go_over_options_which_go_over_defaults():
    steps = "[numbers, each: {step: [shop.add: 1, shop.add: 2, {shop.add: 3, name: last}]}]"
    assert built(steps).run() == [6, 7, 8]
    changes = {"numbers__count": "1", "shop__add_2__amount": "20", "last__twice": "true"}
    assert built(steps, **changes).run() == [27]
    assert "retry 4" in built(steps, numbers__retry__attempts="4").step.graph()
    derived = built("[sql: SELECT 1 AS n, derive: {m: n}]", derive__m="'${env.HOME}'")
    assert derived.run().to_pylist() == [{"n": 1, "m": "${env.HOME}"}]
    for change, message in [
        ({"lst__amount": "1"}, "--set lst.amount: no step 'lst'. Did you mean 'last'"),
        ({"last__amont": "1"}, "--set last.amont: .*Did you mean 'amount'"),
        ({"last": "1"}, "names no option"),
    ]:
        with pytest.raises(hr.UsageError, match=message):
            built(steps, **change)


def test_a_code_is_taken_once_and_may_come_from_an_entry_point(cli, monkeypatch):
    hr.register("mine")(len)
    with pytest.raises(hr.UsageError, match="'mine' is taken by builtins:len"):
        hr.register("mine")(abs)
    Path("site/shop-1.dist-info").mkdir(parents=True)
    Path("site/shop-1.dist-info/METADATA").write_text("Name: shop\nVersion: 1\n")
    points = Path("site/shop-1.dist-info/entry_points.txt")
    points.write_text("[headrace.steps]\nnumbers = shop_steps:numbers\n")
    Path("site/shop_steps.py").write_text(MINE)
    monkeypatch.syspath_prepend("site")
    registry._installed.cache_clear()
    files(a_yaml="steps: [numbers: 2]")
    assert load(Request.of_file(Path("flows/a.yaml"), {})).run() == [0, 1]
    points.write_text("[headrace.steps]\nread = shop_steps:numbers\n")
    registry._installed.cache_clear()
    with pytest.raises(hr.UsageError, match="'read' stands for both"):
        registry.origins()


def test_steps_lists_options_and_help(cli):
    files(mine_py=MINE)
    listed = json.loads(cli("steps", "--json", "--module", "flows.mine").stdout)
    [numbers] = [step for step in listed if step["code"] == "numbers"]
    assert numbers["help"] == "Count up." and all(one["help"] for one in listed[:20])
    assert numbers["options"] == [
        {"name": "count", "type": "integer", "required": False, "default": 3}
    ]


def test_check_does_without_what_only_a_run_has(capsys):
    head = (
        "inputs: {file: {required: true}}\nconnections: {shop: '${env.HEADRACE_UNSET}'}\nsteps:\n"
    )
    files(
        a_yaml=head + "- read: ${input.file}\n- write: {to: shop, table: t}",
        b_yaml=head + "- read: ${input.file}\n- write: {to: shop, table: t, mod: append}",
        c_yaml="{schedule: '0 25 * * *', steps: [read: a.csv]}",
        d_yaml="{alerts: 'pigeon://coop', steps: [read: a.csv]}",
    )
    assert check(["flows"], [], [], True) == 2
    good, *errors = json.loads(capsys.readouterr().out)
    assert good["error"] is None and "HEADRACE_UNSET is not set" in good["unchecked"][1]
    expected = ["b.yaml:5: no option 'mod'", "c.yaml:1: '0 25", "d.yaml:1: Apprise knows no"]
    assert [
        one["error"][6:][: len(start)] for one, start in zip(errors, expected, strict=True)
    ] == expected


def test_another_workflow_has_its_own_inputs_folder_and_rejects():
    files("flows")
    files(
        "flows/inner",
        in_csv="n\n1\n2\nx\n",
        b_yaml="""
            inputs: {least: {type: integer}}
            rejects: bad.csv
            steps: [read: {source: in.csv, types: "n:int"}, where: n >= $least]
        """,
    )
    nested = 'run_workflow: {file: inner/b.yaml, inputs: {least: "${input.n}"}}'
    workflow = built(f"[{nested}, derive: {{m: $n}}]", "inputs: {n: 2, least: 0}")
    assert workflow.run().to_pylist() == [{"n": 2, "m": 2}]
    assert Path("flows/inner/bad.csv").exists()
    with pytest.raises(hr.UsageError, match="b.yaml:2: input 'least' has no default"):
        built("[run_workflow: inner/b.yaml]")


def test_a_program_gets_its_arguments_as_they_are():
    show = "import sys, os; print(sys.argv[1:], os.environ['X'], os.path.basename(os.getcwd()))"
    step = hr.run_program([sys.executable, "-c", show, "a; $HOME", ""], env={"X": 1}, folder="/usr")
    assert step.attempt().trace[0].story.log[0]["message"] == "['a; $HOME', ''] 1 usr"
    assert "no program nonesuch" in str(hr.run_program(["nonesuch"]).attempt().error)


def test_a_program_is_ended_with_what_it_started():
    handle = hr.run_program(["sh", "-c", "sleep 600 & echo $! > pid; wait"]).start()
    sleeper = psutil.Process(
        int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
    )
    handle.cancel()
    assert handle.wait(60)
    assert not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE


def test_a_python_file_is_a_workflow():
    def run(text, **given):
        files(w_py=f"import headrace as hr, pathlib\n{text}", in_csv="n\n1\n2\n")
        return load(Request.of_file(Path("flows/w.py"), given)).run().to_pylist()

    declared = """@hr.workflow(name="mine")
def orders(least: int, file: pathlib.Path = pathlib.Path("in.csv")):
    return hr.read(file) >> hr.where("n >= $least")"""
    Path("in.csv").write_text("n\n9\n")
    assert run(declared, least="2") == [{"n": 2}]
    assert run(declared, least="2", file="in.csv") == [{"n": 9}]
    assert run('rows = hr.read("in.csv")\nbig = rows >> hr.where("n > $least")', least="1") == [
        {"n": 2}
    ]
    optional = "@hr.workflow\ndef w(n: int | None = None): return hr.sql('SELECT $n AS n')"
    assert (run(optional), run(optional, n="1")) == ([{"n": None}], [{"n": 1}])
    for text, message in [
        (declared, "w.py:2: input 'least' has no default"),
        ('\nworkflow = hr.read("in.csv", delimter=";")', "w.py:3: no option 'delimter'"),
        ('a = hr.read("a.csv")\nb = hr.read("b.csv")', "holds several: 'a', 'b'"),
        ('workflow = hr.where("a") >> hr.write("b.csv")', "where needs a table"),
    ]:
        with pytest.raises(hr.UsageError, match=message):
            run(text)
