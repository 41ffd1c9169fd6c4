"""Warnings that were noted inside the user's process."""


def test_many_warnings_of_one_kind_do_not_hide_another_kind(t):
    t.learn()
    for number in range(20):
        t.journal.note("warning", id="unread-record", message=f"Record {number} is damaged.")
    t.journal.note("warning", id="unfinished-save", message="A save was under way.")

    warnings = [(each.id, each.message) for each in t.report().warnings]

    assert warnings[:2] == [
        ("unread-record", "Record 0 is damaged."),
        ("unfinished-save", "A save was under way."),
    ]
