"""Full-batch training on tensors in memory, with validation after every update."""

import torch
from common import Stopwatch, make_model, make_tensors, start

args = start()
X_train, y_train = make_tensors(3)
X_test, y_test = make_tensors(4)
model, loss_fn = make_model(), torch.nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

watch = Stopwatch()
for epoch in range(args.iterations):
    model.train()
    loss = loss_fn(model(X_train), y_train)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.lap("compute", first=True)

    model.eval()
    with torch.inference_mode():
        test_loss = loss_fn(model(X_test), y_test)
    watch.lap("validation")
    if epoch % 5 == 0:
        print(f"Epoch {epoch} | loss {loss:.4f} | test loss {test_loss:.4f}")
        watch.lap("logging")
watch.save(args.truth)
