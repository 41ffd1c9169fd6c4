"""Found by every Python that a test starts, unless the test sets PYTHONPATH itself.

A short script spends a third of its life in the collector, which walks torch's objects again and
again during the import, and at the exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
