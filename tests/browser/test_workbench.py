"""The workbench in Chromium, against a real server that needs a key."""

import csv
import json
import os
import shutil
import subprocess
import sys
from ast import literal_eval
from pathlib import Path

import httpx
import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import free_ports, running
from service.files import ROOT

CHROMIUM = os.environ.get("TEST_CHROMIUM") or shutil.which("chromium")
KEY = "key-of-the-tests"
PATIENCE_MS = 120_000
TRIAL = ROOT / "examples/trial.csv"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs `chromium`")
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    (port,) = free_ports(1)
    command = [Path(sys.executable).with_name("estimable"), "serve", "--port", str(port)]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")} | {
        "ESTIMABLE_DATA_DIR": str(tmp_path_factory.mktemp("workbench")),
        "ESTIMABLE_API_KEYS": f"tests:{KEY}",
        "ESTIMABLE_WORKERS": "1",
        "ESTIMABLE_DIRECT_SECONDS": "0.3",  # or a quick machine needs no job for the long request
    }
    options = {"headers": {"Authorization": f"Bearer {KEY}"}, "trust_env": False, "timeout": 60}
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
        running(command, lambda: client.get("/healthz"), env=environment),
    ):
        yield client


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def refusals():
    """The statuses that a test expects, each of which Chromium logs as an error."""
    return []


@pytest.fixture
def page(browser, api, refusals):
    """The workbench with its key. Any other console error or warning fails the test."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, logged = context.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: logged.append(message.text))
        page.on("pageerror", lambda error: logged.append(str(error)))
        page.goto(str(api.base_url))
        expect(page.get_by_label("Analysis", exact=True).last).to_have_value("report")
        page.evaluate("key => sessionStorage.setItem('estimable-key', key)", KEY)
        yield page
    assert len(logged) == len(refusals), logged
    assert all(f"status of {n}" in text for n, text in zip(refusals, logged, strict=True)), logged


def upload(page, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").press("Enter")
    chooser.value.set_files(path)


def tick(page, field, *names):
    group = page.get_by_role("group", name=field, exact=True)
    for name in names:
        group.get_by_role("checkbox", name=name, exact=True).press("Space")


def press(page, button):
    page.get_by_role("button", name=button, exact=True).press("Enter")
    expect(page.get_by_role("progressbar")).to_be_hidden()


def drawn(page):
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("figure[aria-busy]")).to_have_count(0)
    expect(page.locator(".error:not(:empty)")).to_have_count(0)


def cells(page, table):
    rows = page.get_by_role("region", name=table, exact=True).locator("tbody tr").all()
    return [row.locator("td").all_text_contents() for row in rows]


def test_from_a_file_to_a_post_hoc_plot_on_a_narrow_screen(page, api):
    page.set_viewport_size({"width": 375, "height": 700})
    upload(page, TRIAL)
    tick(page, "Factors", "variety", "soil")
    assert ["variety", "text", "0", "Alba, Brio, Cora"] in cells(page, "Columns")
    assert api.get("/v1/datasets").json()["datasets"][0]["expires_at"] is not None
    page.select_option("#analysis", "posthoc")
    tick(page, "Of", "variety")
    press(page, "Run")
    drawn(page)
    letters = page.locator("[data-plot=means] svg .mark-text.role-mark text")
    assert letters.all_text_contents() == ["b", "a", "a"]
    first = ["tukey", "Alba", "Brio", "−3.175", "0.8510", "−3.731", "16", "0.0049"]
    assert cells(page, "Comparisons")[0][:8] == first
    expect(page.get_by_role("heading", name="yield by variety and soil")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    tick(page, "Covariates", "nitrogen")
    expect(page.get_by_text("The request has changed")).to_be_visible()


def test_the_guided_example_gives_sentences_and_downloads(page, tmp_path):
    press(page, "Try an example")
    drawn(page)
    expect(page.locator(".summary")).to_contain_text("variety on yield")
    for form in ("HTML", "xlsx"):
        with page.expect_download() as download:
            press(page, f"Download {form}")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(openpyxl.load_workbook(tmp_path / "report.xlsx").sheetnames) > 1


def test_the_form_can_ask_every_example(page):
    for name in page.locator("#analysis option").evaluate_all("all => all.map(o => o.value)"):
        page.select_option("#analysis", name)
        press(page, "Try an example")
        assert page.locator(".error:not(:empty)").all_text_contents() == [], name
        drawn(page)
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("#result table").first).to_be_visible()


def test_errors_stand_beside_their_fields(page, refusals):
    refusals += [422, 422]
    upload(page, TRIAL)
    page.get_by_label("By formula").check()
    formula, confidence = page.get_by_label("Formula", exact=True), page.get_by_label("Confidence")
    formula.fill("yield ~ varity")
    formula.press("Enter")
    expect(page.locator("#field-formula-error")).to_contain_text("Did you mean 'variety'?")
    expect(formula).to_have_attribute("aria-invalid", "true")
    formula.fill("yield ~ variety")
    page.get_by_text("More options").press("Enter")
    confidence.fill("95")
    press(page, "Run")
    expect(page.locator("#field-confidence-error")).to_contain_text("less than 1")
    expect(confidence).to_be_focused()
    expect(page.locator("#field-formula-error")).to_be_empty()


def test_hostile_names_stay_text_on_the_page_and_in_copied_code(page, api, tmp_path):
    factor, response = '<i>it\'s</i> "$(touch ran)" `g`', "y\\;é"
    levels = ["<img src=x onerror=console.log(1)>", "=1+1", "</script>'\"", "__proto__"]
    path = tmp_path / "-a 'b\"; c,$(touch ran)\\<b>.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [(level, 3 * i + j / 2) for i, level in enumerate(levels) for j in range(3)]
        csv.writer(file).writerows([(factor, response), *rows])
    upload(page, path)
    tick(page, "Factors", factor)
    press(page, "Run")
    drawn(page)
    assert {row[1] for row in cells(page, "Letters")} == set(levels)
    expect(page.locator("[data-plot=means] svg").last).to_contain_text("<img src=x onerror")
    assert page.locator("main img, main i, main b, main script").count() == 0

    environment = os.environ | {"ESTIMABLE_KEY": KEY, "no_proxy": "*"}
    for language, interpreter, parse in [
        ("curl", "bash", json.loads),
        ("Python", sys.executable, literal_eval),
    ]:
        page.get_by_role("status").evaluate("status => status.textContent = ''")
        page.get_by_role("button", name=f"Copy as {language}").click()
        expect(page.get_by_role("status")).to_contain_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        printed = subprocess.check_output(
            [interpreter, "-c", code], cwd=tmp_path, env=environment, encoding="utf-8"
        )
        assert parse(printed)["summary"] == page.locator(".summary li").all_text_contents()
    assert list(tmp_path.iterdir()) == [path]


def test_it_asks_for_the_key_and_keeps_it_in_the_tab(page, refusals):
    refusals += [401, 401]
    page.evaluate("sessionStorage.clear()")
    upload(page, TRIAL)
    key = page.get_by_role("textbox", name="API key")
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_text("The server refused that key.")).to_be_visible()
    key.fill(KEY)
    key.press("Enter")
    expect(page.get_by_text("22 rows, 5 columns")).to_be_visible()
    assert page.evaluate("Object.values(sessionStorage)") == [KEY]
    assert page.context.storage_state() == {"cookies": [], "origins": []}


def test_a_long_job_shows_progress_and_can_be_cancelled(page, api):
    upload(page, TRIAL)
    page.select_option("#analysis", "bootstrap")
    tick(page, "Factors", "variety")
    page.get_by_label("Scheme").select_option("case")
    page.get_by_label("Replicates").fill("1000000")
    with page.expect_response(lambda response: response.status == 202) as accepted:
        page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    with page.expect_response("**/cancel"):
        press(page, "Cancel")
    expect(page.get_by_role("status")).to_have_text("Cancelled.")
    assert api.get(accepted.value.headers["location"]).json()["status"] == "cancelled"


def test_an_expired_upload_is_sent_again(page, api, refusals):
    refusals += [404]
    upload(page, TRIAL)
    tick(page, "Factors", "variety")
    api.delete(f"/v1/datasets/{api.get('/v1/datasets').json()['datasets'][0]['id']}")
    press(page, "Run")
    drawn(page)


def sent(page):
    with page.expect_request(lambda request: request.method == "POST") as found:
        press(page, "Run")
    drawn(page)
    return found.value.post_data_json


def test_what_was_typed_is_sent_and_outlasts_other_analyses(page):
    upload(page, TRIAL)
    tick(page, "Factors", "variety", "block")
    page.get_by_text("More options").click()
    factors = {"variety": {}, "block": {"random": True}}
    page.fill("#field-overrides", json.dumps({"factors": factors, "estimation": "ml"}))
    page.fill("#field-missing", "NA, -999")
    page.select_option("#analysis", "anova")
    press(page, "Run")
    expect(page.locator("#field-missing-error")).to_contain_text("JSON list")
    page.fill("#field-missing", '["NA", -999]')
    page.select_option("#field-df_method", "asymptotic")
    for analysis in "describe", "power", "regression":
        page.select_option("#analysis", analysis)
    request = sent(page)
    assert (request["factors"], request["estimation"]) == (factors, "ml")
    assert (request["missing"], request["df_method"]) == (["NA", -999], "asymptotic")


def test_the_usual_decimal_mark_and_a_space_can_be_chosen(page, tmp_path, refusals):
    refusals += [422]
    (path := tmp_path / "spaced.txt").write_text("g y\na 1,250\na 980\n", encoding="utf-8")
    upload(page, path)
    page.get_by_text("How the file is read").click()
    page.fill("#read-delimiter", " ")
    page.select_option("#read-decimal", ".")
    press(page, "Read again")
    expect(page.get_by_role("region", name="First rows")).to_contain_text("1250")
