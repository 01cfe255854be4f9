import copy
import pickle
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import SamVisionConfig, SamVisionModel

from leofusion.acceleration import attention_kernels
from leofusion.acceleration.packed_linear import PackedLinear
from leofusion.acceleration.sam_attention import SamAttention, use_sam_attention
from leofusion.pipelines.members import cpu_computes_in_bfloat16
from tests.support.tiny_leo import LAYERS, encode, load, picture, randomised, tiny_leo, user

small = st.integers(1, 9)


@given(batch=small, heads=small, tokens=small, width=small, block=st.integers(1, 400))
def test_attention_in_blocks_is_the_plain_formula(batch, heads, tokens, width, block):
    query, key, value = torch.randn(3, batch, heads, tokens, width, generator=torch.Generator().manual_seed(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention_kernels, "BLOCK_SCORES", block)
        attended = attention_kernels.attend(query, key, value[..., :3])
    torch.testing.assert_close(attended.transpose(1, 2), (query @ key.mT).softmax(-1) @ value[..., :3])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("window", [3, 5, 14], ids=["fits", "is padded", "is larger than the image"])
def test_sam_gives_the_stock_features_and_gradients_when_its_window(window, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    sizes = {"image_size": 48, "patch_size": 8, "mlp_dim": 48, "window_size": window, "global_attn_indexes": [1]}
    stock = randomised(SamVisionModel(SamVisionConfig(**LAYERS, **sizes))).to(device)
    use_sam_attention(ours := copy.deepcopy(stock))
    assert sum(isinstance(part, SamAttention) for part in ours.modules()) == 2
    pixels, results = torch.randn(2, 3, 48, 48, generator=torch.Generator().manual_seed(0)).to(device), []
    for tower in (stock, ours):
        features = tower(pixels).last_hidden_state
        features.sin().mean().backward()
        results.append({"features": features} | {name: weight.grad for name, weight in tower.named_parameters()})
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_a_leo_with_the_fast_towers_still_pickles_and_its_config_builds_another():
    model, processor = load(tiny_leo())
    assert type(model)(model.config).state_dict().keys() == model.state_dict().keys()
    inputs = encode(processor, [user(picture(), "What?")])
    assert torch.equal(pickle.loads(pickle.dumps(model))(**inputs).logits, model(**inputs).logits)


@pytest.mark.skipif(not cpu_computes_in_bfloat16(), reason="needs a CPU that computes in bfloat16")
def test_speed_up_keeps_the_logits_and_refuses_to_save_a_checkpoint_without_its_weights(tmp_path):
    (exact, processor), fast = load(tiny_leo()), load(tiny_leo(), dtype=torch.bfloat16)[0].speed_up()
    activations = {part.activation for part in fast.modules() if isinstance(part, PackedLinear)}
    assert activations == {("none", ""), ("gelu", "none"), ("gelu", "tanh"), ("swish", "")}
    inputs = encode(processor, [user(picture(70, 40), "What?")])
    assert torch.cosine_similarity(fast(**inputs).logits.float(), exact(**inputs).logits, dim=-1).min() > 0.995
    with pytest.raises(RuntimeError, match="inference alone"):
        fast.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


def test_speed_up_leaves_float32_alone():
    assert not any(isinstance(part, PackedLinear) for part in load(tiny_leo())[0].speed_up().modules())


@pytest.mark.parametrize("fault", [AttributeError, RuntimeError])
def test_where_torch_lacks_the_operator_or_has_changed_it_the_layers_stay_plain(fault, monkeypatch):
    monkeypatch.setattr("leofusion.acceleration.packed_linear.cpu_computes_in_bfloat16", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", Mock(side_effect=fault))
    model, processor = load(tiny_leo(), dtype=torch.bfloat16)
    inputs = encode(processor, [user(picture(), "What?")])
    before = model(**inputs).logits
    assert torch.equal(model.speed_up()(**inputs).logits, before)
