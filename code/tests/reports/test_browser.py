import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import trec_rag
from trec_rag.reports.answer import answer_page

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")

BEFORE = "🌊🌊 𠮷 <script>document.title = 'run'</script> <img src=x.png> &amp; waves.\n\n"
CAUSE = "Tides are caused by the gravity of the Moon 🌕 <br> and the Sun."
AFTER = "\n\n</mark></blockquote> 🌊"
ODD_ID = '../<i>"loaf"'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """It must log no error, and ask for nothing but the pages themselves."""
    faults = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.is_navigation_request() or faults.append(r.url))
        yield page
    assert faults == []


@pytest.fixture
def overview(cli, project, write_corpus):
    write_corpus(project.documents | {"tides": BEFORE + CAUSE + AFTER})
    topics = f"sea\t{project.topics['sea']}\n{ODD_ID}\tWhy is <u>sourdough</u> bread sour?\n"
    Path("topics.tsv").write_text(topics)
    Path("qrels.txt").write_text(f"sea 0 chess 1\n{ODD_ID} 0 bread 1\n")
    cli("run", "run.yaml", "--set", "evaluation.qrels=qrels.txt")
    return (project.out / "report/index.html").resolve().as_uri()


def test_a_sentence_leads_to_its_highlighted_span(page, overview):
    page.goto(overview)
    page.get_by_role("link", name="sea", exact=True).click()
    mark = page.locator("mark:visible")
    page.locator(".sentence", has_text="harm fish").click()
    expect(mark).to_have_text("A tidal turbine can harm fish that swim close to its blades.")
    page.locator(".sentence", has_text="gravity").press("Enter")
    expect(mark).to_be_in_viewport()
    assert page.locator("blockquote:visible > *").all_text_contents() == [BEFORE, CAUSE, AFTER]
    assert page.locator("main script, main img, main br").count() == 0
    page.go_back()
    expect(mark).to_contain_text("harm fish")
    page.go_forward()
    page.reload()
    expect(mark).to_have_text(CAUSE)
    page.locator(".sentence").first.click()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".sentence").nth(1)).to_have_attribute("aria-current", "true")
    page.emulate_media(media="print")
    expect(mark).to_have_count(page.locator(".sentence").count())


def test_the_table_sorts_and_searches_and_is_found_again(page, overview):
    page.goto(overview)
    ids = page.locator("#table tbody th:visible")
    page.get_by_role("button", name="Words").click()
    expect(ids).to_have_text([ODD_ID, "sea"])
    page.get_by_role("searchbox").fill("<u>sourdough")
    ids.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text(ODD_ID)
    page.go_back()
    expect(ids).to_have_text([ODD_ID])
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Filter topics").select_option("ndcg@10 below the mean")
    expect(ids).to_have_text(["sea"])
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_one_answer_is_one_page_that_fits_a_phone(page, project):
    answer = trec_rag.ask(project.topics["sea"], "corpus.jsonl")
    Path("answer.html").write_text(answer_page(answer))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(Path("answer.html").resolve().as_uri())
    page.locator(".sentence", has_text="gravity").click()
    expect(page.locator("mark:visible")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Close").click()
    expect(page.locator("mark:visible")).to_have_count(0)
