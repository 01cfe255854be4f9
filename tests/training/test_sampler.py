import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leofusion.training.sample_table import FILLER
from leofusion.training.sampler import UpdateSampler
from leofusion.training.settings import resolve_settings


def passes(lengths, processes=1, updates_done=0, **settings):
    """[updates, passes, places]"""
    resolved = resolve_settings("align", None, settings)
    sampler = UpdateSampler(np.array(lengths), resolved, processes, lambda: updates_done)
    places = np.array(list(sampler))
    assert len(places) == len(sampler)
    return places.reshape(-(-len(lengths) // resolved.batch_size), -1, resolved.micro_batch_size)


def updates(places):
    return [sorted(update[update != FILLER].tolist()) for update in places]


@given(st.lists(st.integers(1, 99), min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 5), st.integers(1, 4))
def test_each_row_is_in_one_update_whatever_the_processes_and_passes(lengths, batch_size, micro, processes):
    shared = passes(lengths, processes, batch_size=batch_size, micro_batch_size=micro)
    assert shared.shape[1] % processes == 0
    assert updates(shared) == updates(passes(lengths, batch_size=batch_size, micro_batch_size=1, group_by_length=False))
    assert sorted(sum(updates(shared), [])) == list(range(len(lengths)))


def test_grouping_spares_padding_and_each_epoch_has_its_own_order():
    lengths = np.random.default_rng(0).integers(50, 500, 160)
    padded = [2 * lengths[passes(lengths, group_by_length=grouped)].max(2).sum() for grouped in (True, False)]
    assert padded[0] < 1.07 * lengths.sum() < 1.2 * lengths.sum() < padded[1]
    assert updates(passes(lengths)) == updates(passes(lengths, updates_done=9))
    assert updates(passes(lengths)) != updates(passes(lengths, updates_done=10))
