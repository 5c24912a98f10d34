import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.core.arrays import Ragged
from recsmith.nn.packing import pack
from tests.helpers import CPU

history_lists = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=40), min_size=1, max_size=12)


@given(history_lists)
def test_packing_keeps_every_history_whole(lists):
    histories = Ragged.from_lists(lists)
    packed = pack(histories, CPU)
    assert packed.event_items.tolist() == histories.values.tolist()
    assert packed.event_positions.tolist() == histories.positions.tolist()
    assert packed.event_items[packed.ends].tolist() == [history[-1] for history in lists]


@given(history_lists)
def test_an_event_sees_only_itself_and_the_earlier_events_of_its_history(lists):
    histories = Ragged.from_lists(lists)
    packed = pack(histories, CPU)
    same_history = histories.rows[:, None] == histories.rows
    expected = same_history & (histories.positions[:, None] >= histories.positions)

    between_slots = torch.block_diag(*packed.can_attend()[:, 0])
    from_events = between_slots[packed.slots]
    assert from_events[:, packed.slots].tolist() == expected.tolist()
    assert from_events.sum() == expected.sum()  # so no event sees padding
    assert torch.stack(packed.causal_pairs(), dim=1).tolist() == np.argwhere(expected).tolist()


def test_packing_leaves_little_padding(split):
    packed = pack(split.train, CPU)
    assert len(packed.slots) / packed.items.numel() > 0.97
