"""The page as Chromium shows it."""

import re

import numpy as np
import pytest

import midge
from tests.support import needs
from tests.support.devices import need_tools
from tests.support.dumps import DEMO_FLOAT, DEMO_INPUTS
from tests.support.samples import DEMO, SHAPE_NAMES, SHAPES, passing, save_wav

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = """</title></td><b id="planted">"'&amp;"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    chromium = needs.program("chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Writes a report and opens it. The page must ask for nothing but itself, and log no error."""
    page, path, events = browser.new_page(), tmp_path / "report.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def show(model, data=None, measure=False, **options):
        result = midge.report(model, path, data, measure=measure, **options)
        page.goto(path.as_uri())
        return page, result

    yield show
    page.close()
    assert events == [path.as_uri()]


def boxes(page, selector):
    return page.eval_on_selector_all(
        selector, "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )


def cells(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_the_graph_has_a_node_on_each_row_and_an_edge_for_each_tensor_read(show):
    page, _ = show(SHAPES)
    nodes, rows = boxes(page, "#graph circle"), boxes(page, "#layers tr:has(td)")
    assert len(nodes) == 11 and page.locator("#graph path").count() == 11
    middles = [[box["y"] + box["height"] / 2 for box in each] for each in (nodes, rows)]
    np.testing.assert_allclose(*middles, atol=1)
    assert nodes[2]["x"] == nodes[3]["x"] > nodes[1]["x"] == nodes[4]["x"], "the branch around ops 1 and 2"


def test_the_arena_is_drawn_to_scale(show):
    page, result = show(SHAPES)
    (peak,), blocks = boxes(page, "#arena .peak"), boxes(page, "#arena .block")
    titles = page.locator("#arena .block title").all_text_contents()
    places = np.array(
        [re.match(r"(\d+) bytes at (\d+)", text.replace(",", "")).groups() for text in titles], int
    )
    drawn = np.array([(box["height"], peak["bottom"] - box["bottom"]) for box in blocks])
    np.testing.assert_allclose(drawn, places * peak["height"] / result.check.arena_bytes, atol=1)
    assert places.sum(axis=1).max() == pytest.approx(result.check.arena_bytes, abs=16) and len(blocks) >= 10


@pytest.mark.parametrize("measure", [False, pytest.param(True, marks=pytest.mark.emulated)])
def test_the_bars_are_the_profile_and_lead_to_their_layers(show, measure):
    page, _ = show(SHAPES, measure=measure)
    layers = midge.profile(SHAPES, target=need_tools("cortex-m4") if measure else None).layers
    costs = np.array([layer.instructions if measure else layer.macs for layer in layers])
    heights = np.array([box["height"] for box in boxes(page, "#cost .bar")])
    np.testing.assert_allclose(heights / heights.max(), costs / costs.max(), atol=0.01)
    page.locator("#cost .column").nth(5).click()
    assert cells(page, "tr:target")[0].startswith("5 CONV_2D") and "124,416" in cells(page, "tr:target")[0]


def test_it_shows_the_scores_and_both_diffs_even_on_a_phone(show):
    pictures = np.stack([np.load(path) for path in sorted(DEMO_INPUTS.iterdir())])
    dump = {"dump": DEMO / "faulty_device.log", "sample": DEMO_INPUTS / "cross.npy"}
    page, result = show(
        SHAPES, pictures, truth=[0, 1, 2, 2], labels=SHAPE_NAMES, float_model=DEMO_FLOAT, **dump
    )
    assert "Accuracy 75.0% on 4 samples" in cells(page, ".tile")
    assert cells(page, "#confusion tr:nth-child(4) > *") == ["square", "", "", "1", "1"]
    largest = max(result.quantization.layers, key=lambda layer: layer.own_error)
    for section, worst in (("#quantization", largest.index), ("#dump", 1)):
        assert np.argmax([box["height"] for box in boxes(page, f"{section} rect.own")]) == 1 + worst
    assert "One kernel is wrong" in page.inner_text("#dump")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_an_autoencoder_gets_its_roc_curve(show):
    b = midge.GraphBuilder()
    halving = b.build(b.op("MUL", [b.input((1, 2)), [0.5]]))
    page, _ = show(halving, np.float32([[1, 1], [3, 3], [2, 2], [4, 4]]), truth=[0, 0, 1, 1], normal="0")
    assert "AUC 0.750 on 4 samples" in cells(page, ".tile")
    assert "125,-125" in page.get_attribute("#roc polyline", "points").split()


def test_a_stream_gets_its_detections(show, tmp_path):
    sound = np.zeros(3600)
    sound[[101, 1801]] = 0.9
    save_wav(tmp_path / "a.wav", sound, rate=100)
    (events := tmp_path / "t.csv").write_text("file,label,start,end\na.wav,1,1,2\na.wav,1,5,6\n")
    options = midge.Preprocessing(sample_rate=100, stride=2)
    page, _ = show(passing((1, 2)), events, detect=midge.Detector(["1"]), preprocessing=options)
    assert "False accepts 100 an hour" in cells(page, ".tile")
    hit, false_accept = boxes(page, "#detections circle")
    assert hit["x"] < false_accept["x"] and "Misses" in page.inner_text("#evaluation")


@pytest.mark.parametrize(("name", "words"), [("dense_hybrid", "refuses"), ("lstm_sequences_float", "wrong")])
def test_findings_come_with_their_remedies(show, name, words):
    page, result = show(needs.ROOT / "tests" / "converted" / f"{name}.tflite")
    shown = cells(page, ".finding")
    assert words in shown[0]
    assert all(finding.remedy in text for finding, text in zip(result.check.findings, shown, strict=True))


def test_names_and_labels_stay_text(show):
    b = midge.GraphBuilder()
    model = b.build(b.op("SOFTMAX", [b.input((1, 2), name=MARKUP)], beta=1.0))
    page, _ = show(model, np.eye(2), truth=[1, 1], labels=[MARKUP, "b"])
    assert page.locator("#planted").count() == 0
    assert all(MARKUP in page.inner_text(section) for section in ("#layers", "#confusion", "#sizes"))
    assert page.locator("#confusion .name").first.get_attribute("title") == MARKUP
