"""A stall of the machine during the audit makes no call look costly."""

from trainprof.profiler.analysis.waste.pricing import discount_stalls
from trainprof.profiler.store.facts import AuditStep, AuditTurn


def make_turn(*calls):
    """Each call is its site and its length."""
    steps = [AuditStep(site, 0, ns, ns, 1, 2, 0, [], False, 0, 1.0) for site, ns in calls]
    return AuditTurn("training", 0, 0, 0, None, None, 0, steps, [])


def test_a_site_takes_at_most_twice_what_it_took_in_its_quickest_turn():
    turns = [
        make_turn((0, 100), (0, 100), (1, 9000)),
        make_turn((0, 200), (0, 7800), (1, 12_000)),
        make_turn((1, 8000), (2, 50_000)),
    ]

    lengths = [[step.net_ns for step in turn.steps] for turn in discount_stalls(turns)]

    assert lengths == [[100, 100, 9000], [10, 390, 12_000], [8000, 50_000]]
