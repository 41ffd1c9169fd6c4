import pytest

from trainprof.profiler.launch.sampling import Effort, choose_effort


@pytest.mark.parametrize(
    ("seconds", "has_free_core", "has_workers", "expected"),
    [
        pytest.param(60, True, False, Effort(100, True), id="a free core"),
        pytest.param(1, False, False, Effort(100, False), id="a brief window"),
        pytest.param(3, False, True, Effort(40, True), id="enough samples, workers too"),
        pytest.param(60, False, False, Effort(25, False), id="a long window"),
        pytest.param(None, False, False, Effort(50, True), id="an epoch of unknown length"),
    ],
)
def test_py_spy_works_less_where_it_takes_a_core_from_training(
    seconds, has_free_core, has_workers, expected
):
    assert choose_effort(seconds and seconds * 10**9, has_free_core, has_workers) == expected
