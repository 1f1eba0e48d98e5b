"""The page benchmark matches pages to labeled incidents as its protocol defines."""

import pytest

from benchmarks.pages import Incident, Page, PageCounts, compute_means, count_matches, match_pages

EARLY, LATE, OPTIONAL = Incident(10, 20), Incident(15, 30), Incident(25, 40, optional=True)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([9, 10, 40], [(9, None), (10, EARLY), (40, None)], id="bounds"),
        pytest.param([12, 11], [(11, EARLY), (12, None)], id="repeat"),
        pytest.param([16, 17, 18], [(16, LATE), (17, EARLY), (18, None)], id="overlap"),
        pytest.param([26, 27, 39], [(26, LATE)], id="optional"),
        pytest.param([4, 5], [(5, None)], id="unscored"),
    ],
)
def test_page_detects_at_most_one_incident(rows, expected):
    matches = match_pages(map(Page, rows), [EARLY, LATE, OPTIONAL], first_scored_row=5)
    assert [(page.row, incident) for page, incident in matches] == expected


def test_counts_include_cause_only_where_labeled():
    incidents = [Incident(0, 5, ["db"]), Incident(5, 10, ["web"]), EARLY, Incident(20, 25), OPTIONAL]
    pages = [Page(row, frozenset(["db", "cpu"])) for row in (0, 5, 10, 11, 50, 51)]
    counts = count_matches(match_pages(pages, incidents), incidents)
    assert (counts.precision, counts.recall, counts.f1, counts.cause_accuracy) == (0.5, 0.75, 0.6, 0.5)
    assert counts + counts == PageCounts(8, 12, 6, 4, 2)


def test_means_penalize_source_without_pages_and_skip_undefined_cause():
    means = compute_means({"perfect": PageCounts(2, 2, 2, 2, 2), "silent": PageCounts(incidents=8)})
    assert means == {"precision": 0.5, "recall": 0.5, "f1": 0.5, "cause_accuracy": 1.0}
