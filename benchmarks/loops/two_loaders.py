"""Two training loaders: each update takes a labelled batch and then an unlabelled one."""

import torch
import torch.nn.functional as F
from common import Stopwatch, evaluate, make_loader, make_model, start

args = start()
labelled, unlabelled = make_loader(args.iterations), make_loader(7, shuffle=True)
held_out = make_loader(3)
model = make_model(width=512)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
unlabelled_iter, curve = iter(unlabelled), []

watch = Stopwatch()
for step, (x, y) in enumerate(labelled, 1):
    watch.lap("data", first=True)
    supervised = F.cross_entropy(model(x), y)
    watch.lap("compute")
    try:
        u, _ = next(unlabelled_iter)
    except StopIteration:
        unlabelled_iter = iter(unlabelled)
        u, _ = next(unlabelled_iter)
    watch.lap("data")
    guesses = model(u)
    (supervised + 0.1 * F.cross_entropy(guesses, guesses.argmax(1))).backward()
    optimizer.step()
    optimizer.zero_grad()
    watch.lap("compute")
    if step % 5 == 0:
        curve.append(evaluate(model, held_out))
        watch.lap("validation")
watch.save(args.truth)
