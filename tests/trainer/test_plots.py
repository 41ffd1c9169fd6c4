import matplotlib.pyplot as plt
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from trainprof.trainer import Progress
from trainprof.trainer.plots import ProgressPlot

HISTORY = [Progress(1, 1, 0.1, 0.01, 2.0), Progress(2, 1, 0.2, 0.01, 1.0, 1.5, 0.4)]


@pytest.fixture
def plot_with_display(monkeypatch, tmp_path):
    def make(toolkit):
        plt.switch_backend("agg")  # Settled first, so that nothing looks for the display.
        monkeypatch.setenv("DISPLAY", "unused")
        monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", toolkit)
        monkeypatch.setattr("matplotlib.figure.Figure.show", lambda figure: None)
        return ProgressPlot(tmp_path / "progress.png", 2, regression=False, live=True)

    plt.close("all")
    yield make
    plt.close("all")


def test_a_window_shows_the_history_and_only_the_end_is_saved(plot_with_display):
    plot = plot_with_display("headless")
    plot.draw(HISTORY, final=False)
    curves = [line.get_xydata().tolist() for axes in plt.gcf().axes for line in axes.lines]
    assert curves == [[[1, 2.0], [2, 1.0]], [[2, 1.5]], [[2, 0.4]]]
    assert not plot.path.exists()
    plot.draw(HISTORY, final=True)
    plot.close()
    assert (plot.path.exists(), plt.get_fignums()) == (True, [])


@pytest.mark.parametrize("toolkit", [None, "headless"])
def test_without_a_toolkit_or_once_closed_the_png_is_redrawn(plot_with_display, toolkit):
    plot = plot_with_display(toolkit)
    if toolkit:
        plt.close()
    plot.draw(HISTORY[:1], final=False)
    first = plot.path.read_bytes()
    plot.draw(HISTORY, final=False)
    assert plot.path.read_bytes() != first
    assert plt.get_fignums() == []
