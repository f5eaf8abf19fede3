import json

import headrace as hr
from headrace.runs.commands import Run
from tests.support.runs import files


def test_links_come_from_what_runs_read_and_wrote(store, postgres, cli, monkeypatch):
    monkeypatch.setenv("SHOP", postgres.location)
    spelled = postgres.location.replace("postgresql:", "postgres:")
    totals = "CREATE TABLE totals AS WITH o AS (SELECT * FROM public.orders) SELECT * FROM o"
    flows = {
        "a": '[sql: SELECT 1 AS id, write: {to: "${env.SHOP}", table: orders, key: id}]',
        "b": f"[execute: {{database: '{spelled}', sql: {totals}}}]",
        "c": f"[read: {{source: '{spelled}', query: SELECT * FROM totals}}, write: out/day.csv]",
        "d": "[read: 'out/*.csv', write: d.parquet]",
        "e": f"[sync: {{source: '{spelled}', target: replica/, tables: orders}}]",
        "f": "[read: replica/orders.parquet, write: f.csv]",
        "untaken": "[when: {test: 1 = 2, step: [read: d.parquet, write: never.csv]}]",
    }
    files(**{f"{name}_yaml": f"steps: {steps}" for name, steps in flows.items()})
    for name in flows:
        hr.dispatch(Run(f"flows/{name}.yaml"))
    found = json.loads(cli("graph", "flows", "--json").stdout)
    assert [link["start"] + link["end"] for link in found["links"]] == [
        "ab",
        "ae",
        "bc",
        "cd",
        "ef",
    ]
    assert 'n1 -->|"orders in ${env.SHOP}"| n2' in found["graph"]
