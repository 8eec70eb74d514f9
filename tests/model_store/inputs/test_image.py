import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import ImageSpec
from tests.kit.bundles import encoded

CROP = ImageSpec(height=16, width=16, short_side=18)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8))
Turn = Image.Transpose
STORED_AS = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


@pytest.mark.parametrize(("orientation", "stored"), STORED_AS.items())
@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_an_image_stored_turned_is_read_upright(orientation, stored, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(CROP.encode(encoded(NOISE.transpose(stored), kind, exif=exif)), CROP.encode(encoded(NOISE)))


def test_depth_palette_and_opaque_alpha_change_nothing():
    grey, palette = NOISE.convert("L"), NOISE.quantize(64)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for stored, plain in [(deep, grey), (palette, palette.convert("RGB")), (NOISE.convert("RGBA"), NOISE)]:
        assert np.array_equal(CROP.encode(encoded(stored)), CROP.encode(encoded(plain)))


def test_transparency_shows_white():
    assert (CROP.encode(encoded(Image.new("RGBA", (20, 20), (0, 0, 0, 0)))) == 255).all()


@given(st.integers(18, 90), st.integers(18, 90))
def test_the_crop_equals_resizing_and_then_cutting_out_the_centre(width, height):
    image = NOISE.resize((width, height))
    size = (18 * width // min(image.size), 18 * height // min(image.size))
    left, top = round((size[0] - 16) / 2), round((size[1] - 16) / 2)
    expected = image.resize(size, Image.Resampling.BICUBIC).crop((left, top, left + 16, top + 16))
    # The two passes may run in either order, and each rounds.
    assert np.abs(CROP.encode(encoded(image)).astype(int) - np.asarray(expected)).mean() < 1


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "gif", "bmp", "tiff"])
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@given(data=st.data())
def test_damage_gives_pixels_or_an_input_error(kind, data):
    damaged = bytearray(encoded(NOISE, kind))
    for position in data.draw(st.lists(st.integers(0, 200), max_size=4)):
        damaged[position] = data.draw(st.integers(0, 255))
    try:
        pixels = CROP.encode(bytes(damaged[: data.draw(st.integers(0, 2 * len(damaged)))]))
    except InputError:
        return
    assert (pixels.shape, pixels.dtype) == ((16, 16, 3), np.uint8)


def test_limits_are_enforced_from_the_header_alone():
    with pytest.raises(InputTooLargeError, match="pixels"):
        CROP.encode(encoded(Image.new("1", (9000, 9000)))[:200])
    with pytest.raises(InputError, match="aspect ratio"):
        CROP.encode(encoded(Image.new("1", (1, 20000))))


def test_formats_that_run_other_programs_are_not_opened():
    with pytest.raises(InputError, match="not an image"):
        CROP.encode(encoded(NOISE, "eps"))
