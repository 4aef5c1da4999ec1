import pytest

from harness.browser import Browser
from harness.reports import AWKWARD, INVALID_UTF8, MARKUP, SAMPLES, sample_report

pytestmark = pytest.mark.suite("formats")

PICTURE = "document.querySelector('canvas').toDataURL()"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a sample. Afterwards, checks that the page raised nothing and fetched nothing."""
    path = tmp_path / "report.html"

    def show(*arguments, theme="light", **options):
        path.write_text(sample_report("html", *arguments, **options))
        browser.open(path, theme)
        return path

    yield show
    assert browser.events_named("Runtime.exceptionThrown", "Log.entryAdded") == []
    requests = browser.events_named("Network.requestWillBeSent")
    assert [request["request"]["url"] for request in requests] == [path.as_uri()]


def tab_to(browser, condition):
    for _ in range(20):
        browser.press("Tab")
        if browser.evaluate(f"document.activeElement.{condition}"):
            return
    pytest.fail(f"Tab never reached {condition}")


def test_shows_the_verdict_the_stack_diff_and_the_counts(browser, show):
    show("mismatch", "healthy")
    assert browser.texts("h1") == ["mismatch Rank 0 diverged first, at collective #199007."]
    assert browser.texts(".verdict tr.marked td")[:3] == [
        "rank 0",
        "train.py:326 main > train.py:263 save_and_stop > barrier",
        "AllReduce 1 x float32 sum",
    ]
    assert "train.py:263 save_and_stop" in browser.texts(".stack-diff .only-left")
    assert "train.py:204 step" in browser.texts(".stack-diff .only-right")
    common = browser.texts(".stack-diff td:not(.only-left, .only-right)")
    assert common == ["train.py:400 <module>"] * 2 + ["2 framework frames"]
    assert browser.texts(".counts td")[:3] == ["world", "0-3", "199,007"]
    assert browser.texts(".other-jobs td")[0] == "healthy"


def test_the_heat_map_shows_which_rank_is_slow_and_since_when(browser, show):
    show("slow")
    assert browser.texts("h1")[1].startswith("slow The last rank spends 130 ms")
    heats = browser.evaluate("""[...document.querySelectorAll(".heat-row")].map((row) =>
        [...row.querySelectorAll(".cell")].map((one) => +one.style.getPropertyValue("--heat")))""")
    since_512 = [0] * 31 + [0.58] * 32
    assert heats == [since_512, *[[0] * 63] * 3, since_512]
    title = browser.evaluate("document.querySelector('.named > :last-child').title")
    assert title == "rank 3, steps 1,008 to 1,023: works 130 ms a step, where 100 ms is usual"


def test_the_heat_map_of_a_large_job_keeps_the_slow_rank_in_sight(browser, show):
    show("slow", ranks=1000)
    assert len(browser.texts(".heat-row")) == 1 + 63
    assert browser.texts(".named > .label")[0].startswith("ranks 992-999")


def test_shows_where_the_sides_part_inside_a_framework(browser, show):
    show("framework")
    assert browser.texts(".verdict td .place") == [
        "train.py:400 <module> > Trainer.train",
        "> Trainer.finalize > barrier",
        "> Trainer.run_epoch",
    ]
    assert browser.texts(".verdict td")[0] == "both sides"


def test_draws_a_cycle(browser, show):
    show("deadlock")
    assert sorted(browser.texts("svg .node")) == [f"rank {rank}" for rank in range(4)]
    assert len(browser.texts("svg .edge.cycle")) == 4
    assert browser.texts("svg .assumed title") == ['rank 1 waits for rank 2 in Recv #1 on "world"']


def test_draws_the_ring_with_its_break(browser, show):
    show("stuck")
    assert browser.texts(".hops svg .node") == [f"rank {rank}" for rank in range(4)]
    assert browser.texts(".hops svg .blamed") == ["rank 1", "rank 2"]
    assert browser.texts(".hops svg .edge text") == ["1", "\u2715", "3", "4"]
    assert browser.texts(".hops tr.marked td")[1:3] == ["rank 1 node0", "rank 2 node0"]
    assert "Suspect hosts: node0" in browser.texts(".verdict p")


def test_the_keyboard_selects_and_zooms(browser, show):
    show("mismatch")
    tab_to(browser, "tagName == 'CANVAS'")
    steps = [
        ("ArrowRight", "rank 0", "AllReduce 1 x float32 sum #199007"),
        ("ArrowDown", "rank 1", "AllReduce 264836 x float32 sum #199007"),
        ("ArrowLeft", "rank 1", "AllReduce 3340800 x float32 sum #199006"),
    ]
    for key, rank, call in steps:
        browser.press(key)
        (selection,) = browser.texts(".selection")
        assert selection.startswith(rank) and call in selection
    before = browser.evaluate(PICTURE)
    browser.press("-")
    assert browser.evaluate(PICTURE) != before
    browser.press("Home")
    assert browser.evaluate(PICTURE) == before


def test_the_keyboard_changes_the_axis_and_unfolds_frames(browser, show):
    show("mismatch")
    before = browser.evaluate(PICTURE)
    tab_to(browser, "textContent == 'Time'")
    browser.press("Enter")
    assert browser.evaluate(PICTURE) != before
    tab_to(browser, "textContent == '2 framework frames'")
    browser.press("Enter")
    assert "c10d_logger.py:81 wrapper" in browser.texts(".stack-diff td")


def test_a_click_selects_a_call(browser, show):
    show("mismatch")
    box = browser.evaluate("document.querySelector('canvas').getBoundingClientRect().toJSON()")
    browser.click(box["right"] - 20, box["bottom"] - 10)
    assert browser.texts(".selection")[0].startswith("rank 3")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_follows_the_systems_theme_until_it_is_switched(browser, show, theme):
    is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128"
    show("mismatch", theme=theme)
    before = browser.evaluate(PICTURE)
    assert browser.evaluate(is_dark) == (theme == "dark")
    browser.press("Tab", "Enter")
    assert browser.evaluate(is_dark) == (theme == "light")
    assert browser.evaluate(PICTURE) != before


def test_the_jobs_text_stays_text(browser, show):
    show("--all", *SAMPLES, text=AWKWARD.encode() + INVALID_UTF8)
    assert len(browser.texts("h1")) == len(SAMPLES) + 1  # The slowdown has one too.
    assert MARKUP in browser.texts("h1")[0]
    assert browser.evaluate("[window.ran, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]
    assert not {"\x1b", "\u202e"} & set(browser.texts("main")[0])


@pytest.mark.parametrize("sample, most_bytes", [("mismatch", 100_000), ("crowded", 800_000)])
def test_a_huge_job_folds_into_a_small_page(browser, show, sample, most_bytes):
    assert show(sample, ranks=16384).stat().st_size < most_bytes
    assert "ranks 1-16383" in browser.texts(".verdict td")
    assert browser.evaluate("document.querySelectorAll('*').length") < 5000
