"""Watches a few iterations closely, for work that is done again or whose result is hardly used.

turn         One iteration, one batch of a side pass such as a validation, or one batch's loading.
step         One timed run of a statement, a function, a module or an operator, within a turn.
site         Where in the code a step runs.
fingerprint  A hash of a value, by which two steps are known to have the same input or result.
"""
