"""After a preview's window, runs the rest of the job in miniature: docs/rehearsal.md.

A rehearsal learns each loop from a few turns, and then skips many turns at once by moving the
loop's counters forward. `rehearsal.py` leads this at each update, in three steps: `level.py` learns
the loop, `planning.py` chooses how far to skip, and `skips.py` notes what the skipped turns cost.

turn       One round of a loop's body.
pass       One run of a loop, from its first turn to its last. An epoch is a pass over the batches.
side pass  A pass that runs between two updates and does not train, such as a validation.
nest       The loops around one call, such as the update.
level      One depth of a nest. A turn of level 0 is an iteration, a turn of level 1 is a whole pass
           of level 0 (usually an epoch), and so on outwards.
counter    Anything that rises with the turns: the position of a `for` loop or a DataLoader, an
           integer variable, the length of a list, or the time.
step       How far one counter rises in a turn. A level's *pace* is the steps of all its counters.
watched    A watched number replaces a counter's value, and records the tests that are made on it.
limit      A recorded comparison, such as `epoch >= 10`. A skip stops short of where it flips.
period     A recorded test such as `step % 500 == 0`. It *hits* in the turns in which it is true.
kind       Which periods hit in a turn. Turns of one kind are taken to cost the same.
typical    A typical turn holds no one-off cost, such as a warm-up, so it may stand for others.
landing    The turn at which a skip has to end, because that kind of turn needs measuring.
cut        A pass is cut if any of its turns were skipped.
"""
