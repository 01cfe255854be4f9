from collections import deque
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel

from leofusion.acceleration import token_runs
from leofusion.acceleration.runner_packing import DECODERS
from leofusion.acceleration.token_runs import RunReader, TokenRun
from tests.support.tiny_leo import LAYERS, randomised


@cache
def decoder(family):
    settings = {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 8, "sliding_window": None}
    return randomised(AutoModel.from_config(AutoConfig.for_model(family, **LAYERS, **settings)))


@given(
    family=st.sampled_from(DECODERS),
    tree=st.lists(st.tuples(st.integers(0, 9), st.integers(1, 20)), min_size=1, max_size=7),
    pass_tokens=st.integers(1, 60),
)
@torch.no_grad()
def test_any_tree_of_runs_gives_the_states_of_each_path_read_alone(family, tree, pass_tokens):
    random, runs, paths = torch.Generator().manual_seed(0), [], []
    for parent, length in tree:
        embeddings, has_parent = torch.randn(length, 32, generator=random), parent < len(runs)
        runs.append(TokenRun(embeddings, runs[parent] if has_parent else None, keep=True))
        paths.append(torch.cat([paths[parent], embeddings]) if has_parent else embeddings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_runs, "PASS_TOKENS", pass_tokens)
        RunReader(decoder(family)).read(deque(runs))
    for run, path in zip(runs, paths, strict=True):
        alone = decoder(family)(inputs_embeds=path[None]).last_hidden_state[0, -len(run.embeddings) :]
        torch.testing.assert_close(run.states, alone, atol=1e-4, rtol=1e-4)
