import urllib.error

import huggingface_hub
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from trainprof.trainer import TrainConfig, TrainerError, train
from trainprof.trainer.data.statistics import IMAGENET
from trainprof.trainer.models import build_model

pytestmark = pytest.mark.usefixtures("one_thread")


def build(**options):
    return build_model(TrainConfig("data", **options), outputs=3)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("alexnet", 64),
        ("convnext_tiny", 32),
        ("googlenet", 32),
        ("inception_v3", 96),
        ("mobilenet_v3_small", 32),
        ("squeezenet1_0", 32),
        ("vit_b_32", 64),
    ],
)
def test_every_kind_of_head_is_replaced_and_alone_trains(name, size):
    with torch.device("meta"):
        model, _ = build(model=name, size=size, freeze=True)
        assert model(torch.empty(2, 3, size, size)).shape == (2, 3)
    assert [len(weight) for weight in model.parameters() if weight.requires_grad] == [3, 3]


@pytest.mark.parametrize("form", ["plain", "wrapped", "safetensors"])
def test_a_local_file_loads(resnet_weights, form):
    state = torch.load(resnet_weights)
    path = {"plain": resnet_weights, "wrapped": "w.ckpt", "safetensors": "w.safetensors"}[form]
    if form == "wrapped":
        torch.save({"state_dict": {f"module.{name}": state[name] for name in state}}, path)
    elif form == "safetensors":
        save_file(state, path)
    model, scale = build(weights=path)
    assert torch.equal(model.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])
    assert (model.fc.out_features, scale) == (3, IMAGENET)


@pytest.mark.parametrize("name", ["DEFAULT", "imagenet1k_v1", "ResNet18_Weights.IMAGENET1K_V1"])
def test_a_torchvision_name_loads(resnet_weights, monkeypatch, name):
    state = torch.load(resnet_weights)
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    model, scale = build(weights=name)
    assert torch.equal(model.conv1.weight, state["conv1.weight"])
    assert scale == IMAGENET


def test_a_hugging_face_id_loads(resnet_weights, monkeypatch):
    state = torch.load(resnet_weights)
    save_file(state, "model.safetensors")
    files = {("someone/net.a1", "model.safetensors"): "model.safetensors"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: files[key])
    model, _ = build(weights="someone/net.a1")
    assert torch.equal(model.conv1.weight, state["conv1.weight"])


@pytest.fixture
def offline(monkeypatch):
    def fail(*args, **options):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", fail)


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("DEFAULT", "Cannot get the weights.*no network.*--weights none"),
        ("someone/net", "Cannot get the weights someone/net.*no network.*--weights none"),
        ("IMAGENET9", "no weights 'IMAGENET9'. Give one of IMAGENET1K_V1"),
        ("runs/best.pt", "no weights file runs/best.pt"),
        (__file__, "Cannot load.*damaged"),
    ],
)
def test_weights_that_cannot_be_had_stop_the_run(weights, message):
    with pytest.raises(TrainerError, match=message):
        build(model="squeezenet1_1", weights=weights)


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("weights", [None, "none"])
def test_without_weights_nothing_is_downloaded(weights):
    assert build(model="squeezenet1_1", weights=weights)[1] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("features.0.bias"), "missing: features.0.bias"),
        (lambda state: state.update({"features.0.bias": torch.ones(1)}), "of another shape"),
        (lambda state: state.update({"features.13.bias": torch.ones(1)}), "unexpected"),
    ],
)
def test_weights_of_another_model_are_refused(change, message):
    state = torchvision.models.squeezenet1_1().state_dict()
    change(state)
    torch.save(state, "other.pt")
    with pytest.raises(TrainerError, match=f"do not fit squeezenet1_1 .{message}"):
        build(model="squeezenet1_1", weights="other.pt")


def test_a_frozen_backbone_stays_as_loaded(configure, resnet_weights):
    options = {"model": "resnet18", "weights": resnet_weights, "validate_every": 1}
    trained = train(configure(**options, freeze=True, checkpoint=False)).model.state_dict()
    loaded = torch.load(resnet_weights)
    changed = [name for name in loaded if not torch.equal(loaded[name], trained[name])]
    assert changed == ["fc.weight", "fc.bias"]


def test_a_checkpoint_serves_as_weights_with_its_normalisation(configure):
    result = train(configure())
    model, scale = build(model="squeezenet1_1", weights=result.checkpoint)
    assert torch.equal(model.features[0].weight, result.model.features[0].weight)
    assert scale.mean == torch.load(result.checkpoint)["image_scale"]["mean"] != IMAGENET.mean


def test_a_misspelt_model_gets_a_suggestion():
    with pytest.raises(TrainerError, match="Try resnet18"):
        build(model="resnet-18")
