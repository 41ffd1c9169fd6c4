"""After a preview's window, runs the rest of the job in miniature: docs/rehearsal.md.

A skip moves everything that rises steadily with a loop on by some turns: its iterator, its loader,
its counters and the lists that it fills. Watched numbers show where the script tests those
counters, and so on which turns a skip has to land.
"""
