import pytest
import torch
from torch import nn

from archloom.networks.idioms import allow_idioms


class WritesThroughAView(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.then = then

    def forward(self, images):
        maps = images * 2
        maps.view(len(maps), -1).sub_(1)
        return self.then(maps)


@pytest.mark.parametrize("then", [lambda maps: maps, lambda maps: maps.square()])
def test_a_write_through_a_view_reaches_channels_last_maps(then):
    images = torch.rand(2, 3, 4, 4)
    rewritten = allow_idioms(WritesThroughAView(then))(images.contiguous(memory_format=torch.channels_last))
    assert torch.equal(rewritten, WritesThroughAView(then)(images))
