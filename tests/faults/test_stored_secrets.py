import headrace as hr
from headrace.workflows.request import Request


def test_a_short_value_in_a_query_is_stored_only_if_it_plainly_selects():
    url = "https://example.com/a?pin=4711&k=x1&page=2&since=2024-01-02"
    text = f"steps:\n  - read: {url}\n  - where: id < 4711\n"
    kept = Request(file="a.yaml", text=text, inputs={"source": url}).without_secrets()
    shown = "https://example.com/a?***&***&page=2&since=2024-01-02"
    assert (kept.inputs, kept.withheld) == ({"source": shown}, ["source"])
    assert kept.text == text.replace(url, shown)


def test_the_salt_of_a_sync_is_not_stored():
    text = "steps:\n  - sync: {source: a.sqlite, target: b.sqlite, salt: pepper-4711}\n"
    step = hr.sync("a.sqlite", "b.sqlite", salt="pepper-4711")
    assert "pepper" not in Request(file="a.yaml", text=text).without_secrets(step=step).text
