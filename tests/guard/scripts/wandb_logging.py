"""Asks wandb to go online, and calls what it refuses to do offline."""

from unittest import mock

import wandb

wandb.login(key="0" * 40)
with wandb.init(project="cats", mode="online") as run:
    assert run.offline
    run.log({"loss": 1})
    artifact = wandb.Artifact("weights", "model")
    artifact.add_file(__file__)
    assert run.log_artifact(artifact).wait() is artifact
    run.link_artifact(artifact, "registry/models")
    with mock.patch("wandb.Api") as api:
        wandb.use_artifact("photos:latest", type="dataset")
    api.assert_called_once_with({"project": "cats"})
    api().artifact.assert_called_once_with("photos:latest", type="dataset")
assert wandb.init(mode="disabled").disabled
