"""From its fourth iteration on, no file of this process can grow, as on a full disk."""

import resource
import sys
import time

import toy

learner = toy.Learner()
for step, batch in enumerate(toy.make_loader(40), 1):
    learner.update(batch)
    time.sleep(0.08)  # In all, long enough for the profiler to try writing several times.
    if step == 4:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
print(f"trained for {step} iterations")
print("end of script", file=sys.stderr)
