"""Uses a model and a loader, but trains nothing."""

import toy

print(toy.Learner().score(toy.make_loader(12)))
