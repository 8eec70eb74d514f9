import io

import numpy as np
import pytest
from PIL import Image

from service.pictures import for_display
from tests.kit.bundles import encoded


@pytest.mark.parametrize(
    ("stored", "shown"),
    [([0, 300, 600], [0, 127, 255]), ([0, 257 * 20, 257 * 90], [0, 20, 90]), ([0, 0, 0], [0, 0, 0])],
)
def test_16_bit_grey_is_brightened_only_when_it_would_look_black(stored, shown):
    picture, media_type = for_display(encoded(Image.fromarray(np.array([stored], np.uint16)), "tiff"))
    assert (np.asarray(Image.open(io.BytesIO(picture)))[0, :, 0].tolist(), media_type) == (shown, "image/png")
