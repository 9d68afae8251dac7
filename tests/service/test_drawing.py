"""The processes that draw plots."""

import re
import subprocess
import sys
from threading import Event
from xml.etree import ElementTree

import psutil
import pytest
from vl_convert import vegalite_to_svg

from estimable.catalog import CATALOG
from estimable_app import warm_processes
from estimable_app.renderings import drawing

SHADED = {
    "data": {"values": [{"x": 1}, {"x": 2}]},
    "mark": "point",
    "encoding": {"color": {"field": "x", "type": "quantitative"}},
}


@pytest.fixture(autouse=True)
def without_drawers():
    warm_processes.WarmProcesses.dismiss_all()


def drawer_after_a_plot():
    assert len(drawing.draw([SHADED])) == 1
    (drawer,) = drawing.DRAWERS.resting
    return drawer


def test_a_drawing_leaves_room_for_a_wider_font():
    plot = CATALOG["power"].run(
        CATALOG["power"].request_type(**CATALOG["power"].example, plots=True)
    )
    (svg,) = drawing.draw(list(plot.plots.values()))
    (tight,) = map(vegalite_to_svg, plot.plots.values())
    wide, narrow = (float(ElementTree.fromstring(own).get("width")) for own in (svg, tight))
    assert wide - narrow > 40


def test_a_failed_drawing_writes_nothing_to_the_log(capfd):
    with pytest.raises(warm_processes.ProcessDied) as death:
        drawing.draw([{"mark": "private"}])
    assert capfd.readouterr().err == str(death.value) == ""


def test_a_drawer_is_kept_and_replaced_if_it_dies():
    first = drawer_after_a_plot()
    assert drawer_after_a_plot() is first
    first.kill()
    first.wait()
    assert drawer_after_a_plot() is not first


def test_ids_differ_within_a_page_and_not_between_pages():
    drawings = drawing.draw([SHADED] * 3)
    ids = [re.search(r' id="(.*?)"', svg)[1] for svg in drawings]
    assert len(set(ids)) == 3
    assert all(f"url(#{id})" in svg for id, svg in zip(ids, drawings, strict=True))
    assert drawing.draw([SHADED] * 3) == drawings


def test_a_drawer_ends_after_its_rest(monkeypatch):
    ended, end = Event(), warm_processes._Process.close
    monkeypatch.setattr(warm_processes, "_REST_SECONDS", 0)
    monkeypatch.setattr(warm_processes._Process, "close", lambda drawer: (end(drawer), ended.set()))
    drawing.draw([SHADED])
    assert ended.wait(60) and not drawing.DRAWERS.resting


def test_a_heavy_drawer_is_not_kept(monkeypatch):
    monkeypatch.setattr(warm_processes, "_RESTING_BYTES", 0)
    assert drawing.draw([SHADED]) and not drawing.DRAWERS.resting


def test_drawers_end_with_the_server(serve):
    with serve():
        drawer = drawer_after_a_plot()
    assert drawer.poll() is not None


def test_a_drawer_ends_when_its_parent_is_killed():
    program = (
        f"from estimable_app.renderings import drawing; drawing.draw([{SHADED}]); "
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline()
        (drawer,) = psutil.Process(parent.pid).children()
        parent.kill()
    assert not psutil.wait_procs([drawer], 60)[1]
