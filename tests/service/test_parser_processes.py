"""The processes that parse workbooks are kept, and carry nothing from one file to the next."""

import pytest

from estimable_app.reading.packages import PARSERS
from estimable_app.warm_processes import WarmProcesses
from service.files import assert_refused, columns, stored, upload, workbook

SHORT = workbook(["y"], [7], [8])


@pytest.fixture(autouse=True)
def without_parsers():
    WarmProcesses.dismiss_all()


def test_a_file_that_is_read_in_part_leaves_nothing_for_the_next(client):
    long = workbook(["y"], *([number] for number in range(25_000)))
    assert columns(client, long, rows=2) == {"y": [0, 1]}
    (parser,) = PARSERS.resting
    assert columns(client, SHORT) == {"y": [7, 8]}
    assert list(PARSERS.resting) == [parser]


def test_a_refused_file_leaves_nothing_for_the_next(client):
    assert_refused(upload(client, SHORT, read={"sheet": "other"}), "unreadable_file", "other")
    assert columns(client, SHORT) == {"y": [7, 8]}


def test_owners_do_not_share_a_parser_and_the_oldest_makes_room(serve):
    client, used = serve(api_keys="ann:ann-key,bob:bob-key,cy:cy-key"), []
    for owner in ("ann", "bob", "ann", "cy"):
        client.headers["Authorization"] = f"Bearer {owner}-key"
        stored(client, SHORT)
        used.append(list(PARSERS.resting)[-1])
    ann, bob, again, cy = used
    assert ann is again and len({ann, bob, cy}) == 3
    assert list(PARSERS.resting) == [ann, cy] and bob.poll() is not None
