"""The page in headless Chromium, which must be on the PATH. Every test fails on a console error."""

import shutil

import numpy as np
import pytest

import plait
from support.onnx_models import make_model, node
from support.reported import (
    HOSTILE,
    area_under,
    classifier,
    features,
    hostile,
    jacobi,
    looping,
    smoothed,
)

pytestmark = pytest.mark.browser

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    page, path, trouble = browser.new_page(), tmp_path / "report.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happening: trouble.append(str(happening)))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def opened(program, *args):
        plait.explain(program, *args).save(path)
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert trouble == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_everything(page):
    """Returns all the text that the panel showed."""
    texts = []
    for view in ("Graph", "Actors", "Memory"):
        press(page, view)
        texts += page.locator(f"#{view.lower()} :is(.box, .block)").evaluate_all(
            """boxes => boxes.map(box => {
                box.dispatchEvent(new Event('click'));
                return document.getElementById('details').textContent;
            })"""
        )
    return "\n".join(texts)


def test_a_click_on_a_kernel_shows_its_decisions_and_code(opened):
    page = opened(plait.load(classifier()), features())
    page.locator("#graph .card", has_text="Tanh").click()
    details = page.locator("#details")
    for text in ("squash", "packed", "ProductSchedule", "reads each element many times", "routine"):
        assert text in details.inner_text()
    press(page, "Assembly")
    assert "ret" in details.locator("pre").inner_text()
    details.locator(".jump").click()
    assert "scores" in page.locator("#graph .selected").inner_text()


def test_search_finds_a_node_among_thousands_and_brings_it_into_view(opened):
    nodes = [node("Softmax" if n % 6 == 0 else "Tanh", f"v{n}", f"v{n + 1}") for n in range(2400)]
    nodes[::12] = [node("MatMul", f"v{n} w", f"v{n + 1}") for n in range(0, 2400, 12)]
    x = np.eye(8, dtype=np.float32)
    page = opened(plait.load(make_model(nodes, {"v0": x}, ["v2400"], {"w": x})), {"v0": x})
    page.fill("#search", "V2000 tanh")
    assert page.locator(".row:visible").count() == 1 == page.locator(".card:not(.dim)").count()
    page.press("#search", "Enter")
    assert "v2000" in page.locator("#details").inner_text()
    assert 0 < page.locator("#graph .selected").bounding_box()["y"] < page.viewport_size["height"]
    page.fill("#search", "no such node")
    page.press("#search", "Enter")
    assert page.locator(".row:visible").count() == 0


@pytest.mark.parametrize("control", ["actors", "native"])
def test_every_box_of_a_loop_and_of_a_recursion_can_be_selected(opened, control):
    page = opened(plait.load(looping(), control=control), features() | {"trips": 2})
    assert "node 'looped' (Loop)" in click_everything(page)
    page = opened(plait.jit(area_under, control=control), 0.0, 3.0, 1e-3)
    assert "middle = (low + high) / 2" in click_everything(page)


def test_escape_clears_the_search_and_then_returns_to_the_overview(opened):
    page = opened(plait.load(classifier()), features())
    page.keyboard.type("/squash\n")
    page.keyboard.press("Escape")
    assert page.input_value("#search") == "" and "squash" in page.inner_text("#details")
    page.keyboard.press("Escape")
    assert page.inner_text("#details h2") == "Overview"


def test_the_memory_of_a_super_kernel_lists_its_arrays(opened):
    page = opened(plait.jit(jacobi, control="native"), np.ones((200, 200)), 3)
    press(page, "Memory")
    page.locator("#memory .peak .jump", has_text="float64[198, 198]").click()
    assert "sums =" in page.inner_text("#details") and page.locator(".block.selected").count() == 1


def test_the_arrow_keys_scroll_a_listing_that_has_the_focus(opened):
    page = opened(plait.load(classifier()), features())
    page.locator("#graph .card", has_text="Tanh").click()
    page.locator("#details pre").click()
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    page.locator("#details pre").evaluate(
        "pre => pre.scrollTop || new Promise((done) => pre.addEventListener('scroll', done))"
    )
    assert "squash" in page.inner_text("#details")


def test_a_long_name_is_whole_and_the_selection_outlives_a_reload_in_a_narrow_window(opened):
    name, x = "/start" + "/layer" * 20 + "/end", np.ones(9, np.float32)
    model = make_model([node("Tanh", "x", "y", name=name)], {"x": x}, ["y"])
    page = opened(plait.load(model), {"x": x})
    page.locator("#graph .card").click()
    press(page, "Actors")
    page.set_viewport_size({"width": 768, "height": 900})
    page.reload()
    shown = page.locator("#details .scroll dd")
    assert shown.inner_text() == name and shown.evaluate("x => x.scrollWidth <= x.clientWidth")
    assert page.is_visible("#actors")
    press(page, "Graph")
    stage, card = (page.locator(f"#graph .{x}").bounding_box() for x in ("stage", "selected"))
    assert stage["width"] > 1.5 * card["width"] and stage["height"] > 300


def test_fallbacks_are_on_the_first_screen(opened):
    page = opened(plait.jit(smoothed), np.eye(4), np.ones(4))
    assert "numpy.linalg.tensorsolve" in page.locator("#details").inner_text()


def test_an_empty_program_has_every_view(opened):
    assert "data source" in click_everything(opened(plait.jit(lambda: None)))


def test_names_are_shown_as_text(opened):
    page = opened(plait.load(hostile(), fuse=False), {HOSTILE[1]: np.ones((2, 8), np.float32)})
    text = click_everything(page)
    assert HOSTILE[0] in text and HOSTILE[1] in text and r"[red]a[/b]\x1b[2J\u202e\n" in text
    assert page.locator("img").count() == 0
