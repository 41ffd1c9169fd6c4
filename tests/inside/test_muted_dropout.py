import pytest
import torch
from torch.nn import functional

from trainprof.profiler.inside.patches import Patches
from trainprof.profiler.inside.trials.seeds import mute_dropout


@pytest.fixture
def muted():
    patches = Patches(pytest.fail)
    mute_dropout(patches)
    yield
    patches.restore()


def measure_effect_of_padding(is_masked):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    padded, mask = torch.randn(4, 12, 8), (torch.arange(12) >= 5).expand(4, 12)
    whole = layer(padded, src_key_padding_mask=mask if is_masked else None)
    return (whole[:, :5] - layer(padded[:, :5])).abs().max().item()


def test_dropout_hides_whether_a_model_ignores_padding():
    assert measure_effect_of_padding(is_masked=True) > 0.1


def test_muted_dropout_shows_it(muted):
    assert measure_effect_of_padding(is_masked=True) < 1e-5
    assert measure_effect_of_padding(is_masked=False) > 0.1


@pytest.mark.parametrize(("args", "kwargs"), [((0.5,), {}), ((), {"p": 0.5}), ((), {})])
def test_muted_dropout_drops_nothing_but_still_draws_its_mask(muted, args, kwargs):
    before = torch.get_rng_state()

    assert functional.dropout(torch.ones(1000), *args, **kwargs).all()
    assert not torch.equal(before, torch.get_rng_state())
