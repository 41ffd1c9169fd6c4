"""One epoch of very quick iterations, or of ever slower ones."""

import argparse
import time

import toy

parser = argparse.ArgumentParser()
parser.add_argument("iterations", type=int)
parser.add_argument("--epoch", type=int, help="batches in the loader, if more than are used")
parser.add_argument("--slowdown-seconds", type=float, default=0)
parser.add_argument("--validate-at", type=int)
args = parser.parse_args()

learner = toy.Learner()
for step, batch in enumerate(toy.make_loader(args.epoch or args.iterations), 1):
    learner.update(batch)
    time.sleep(step * args.slowdown_seconds)
    if step == args.validate_at:
        learner.score(toy.make_loader(3))
    if step == args.iterations:
        break
print("trained")
