import pytest
from playwright.sync_api import expect

from tests.support.runs import eventually, files

expect.set_options(timeout=60_000)


@pytest.fixture
def page(browser, site):
    """Logged in. It may load nothing from elsewhere, and may meet no error."""
    context, troubles = browser.new_context(base_url=site.url), []
    page = context.new_page()
    page.on("request", lambda sent: sent.url.startswith(site.url) or troubles.append(sent.url))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("console", lambda line: "Content Security" in line.text and troubles.append(line.text))
    page.goto(f"/login?token={site.token}")
    yield page
    context.close()
    assert troubles == []


def test_start_a_run_watch_it_fail_read_the_cause_and_retry_it(page, site):
    expect(page.get_by_text("broken.yaml:1")).to_be_visible()
    page.get_by_role("link", name="flaky").click()
    expect(page.locator(".graph g")).to_have_count(3)
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_role("alert")).to_contain_text("“fail_unless_mended” failed")
    expect(page.get_by_role("alert")).to_contain_text("ValueError: not mended yet")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("1 workflow needs attention")
    expect(page.get_by_role("heading", level=2).first).to_have_text("flaky")
    page.get_by_role("link", name="not mended yet").click()
    (site.flows / "mended").touch()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    expect(page.get_by_text("Attempt 1", exact=True)).to_be_visible()
    assert len((site.flows / "one.csv").read_text().split()) == 2


def test_a_retry_can_take_the_edited_file(page, site):
    files(site.flows, typo_yaml="steps: [sql: SELECT nothing]")
    eventually(lambda: site.api.get("/api/workflows/typo").is_success)
    id = site.finish("typo")["id"]
    files(site.flows, typo_yaml="steps: [sql: SELECT 1]")
    page.goto(f"/runs/{id}")
    page.get_by_role("button", name="Retry with the edited file").click()
    expect(page.locator("h1 .badge")).to_have_text("Completed")


def test_a_live_run_is_steered_by_keyboard(page, site):
    page.goto(f"/runs/{site.start('slow').json()['id']}")
    expect(page.locator("tr", has_text="gate").locator(".badge")).to_have_text("Running")
    for button, status in [("Pause", "Paused"), ("Resume", "Running"), ("Cancel", "Cancelled")]:
        page.get_by_role("button", name=button).focus()
        if button == "Pause":  # the focus outlasts a refresh
            page.wait_for_event("response")
        page.keyboard.press("Enter")
        expect(page.locator("h1 .badge")).to_have_text(status)


def test_the_form_rejects_and_lineage_on_a_narrow_dark_screen(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto("/workflows/orders")
    expect(page.get_by_text("Loads <b>orders</b>")).to_be_visible()
    page.get_by_label("minimum").fill("many")
    page.get_by_label("note").fill("<img src=x onerror=alert(1)>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is of type number")
    page.get_by_label("minimum").fill("6")
    page.keyboard.press("Enter")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    expect(page.locator("#rejected")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator("dl")).to_contain_text("<img src=x onerror=alert(1)>")
    site.finish("report")
    for url in (page.url, "/", "/runs", "/workflows/orders", "/syncs", "/runs/none", "/lineage"):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
    expect(page.locator(".graph .label")).to_have_text("out.jsonl")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 20, 24)")
