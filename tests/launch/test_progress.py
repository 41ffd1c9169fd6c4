from trainprof.profiler.launch.monitor import ProgressMeter


def test_slow_iterations_show_the_time_left():
    meter = ProgressMeter()
    assert meter.describe(1, 53, now=100) is None
    assert meter.describe(2, 53, now=130) == "Iteration 2 of 53 to capture, about 25.5 min left."
    assert meter.describe(51, 53, now=1600) == "Iteration 51 of 53 to capture, about 60.0 s left."


def test_quick_iterations_show_nothing():
    meter = ProgressMeter()
    assert not any(meter.describe(n, 53, now=n / 5) for n in range(1, 54))
