import io
import sys
import zlib

import numpy as np
import pillow_heif
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import ImageSpec
from model_store.inputs.pixels import open_image
from tests.kit.bundles import encoded

CROP = ImageSpec(height=16, width=16, short_side=18)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8))
Turn = Image.Transpose
STORED_AS = {
    1: None,
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


def heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, **options)
    return file.getvalue()


@pytest.mark.parametrize(("orientation", "stored"), STORED_AS.items())
@pytest.mark.parametrize("kind", ["png", "tiff", "webp", "jpeg", "avif", "heic"])
def test_an_image_stored_turned_is_read_upright(orientation, stored, kind):
    exif, grey = Image.Exif(), NOISE.convert("L").convert("RGB")
    exif[0x0112] = orientation
    turned = grey if stored is None else grey.transpose(stored)
    options = {"exif": exif.tobytes(), "quality": 100, "lossless": True}
    if kind == "tiff":
        del options["quality"]
    file = heic(turned, **options) if kind == "heic" else encoded(turned, kind, **options)
    error = np.abs(CROP.encode(file).astype(int) - CROP.encode(encoded(grey))).max()
    assert error <= (0 if kind in ("png", "tiff", "webp") else 3)


def test_unreadable_exif_leaves_the_picture_as_it_is_stored():
    assert np.array_equal(CROP.encode(encoded(NOISE, exif=b"Exif\0\0nonsense")), CROP.encode(encoded(NOISE)))


def test_heic_without_the_extra_says_what_to_install(monkeypatch):
    file = heic(NOISE)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"pip install '\.\[heic\]'"):
        CROP.encode(file)
    assert CROP.encode(encoded(NOISE, "avif")).shape == CROP.shape


def test_a_truncated_heic_is_an_input_error():
    with pytest.raises(InputError, match="damaged"):
        CROP.encode(heic(NOISE)[:-300])


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_depth_palette_and_opaque_alpha_change_nothing(kind):
    grey, palette = NOISE.convert("L"), NOISE.quantize(64)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    opaque = [(NOISE.convert("RGBA"), NOISE), (grey.convert("LA"), grey)]
    for stored, plain in [(deep, grey), (palette, palette.convert("RGB")), *opaque]:
        assert np.array_equal(CROP.encode(encoded(stored, kind)), CROP.encode(encoded(plain)))


def test_transparency_shows_white():
    assert (CROP.encode(encoded(Image.new("RGBA", (20, 20), (0, 0, 0, 0)))) == 255).all()
    assert (CROP.encode(encoded(Image.new("LA", (20, 20), (0, 55)))) == 200).all()
    assert (CROP.encode(encoded(Image.new("P", (20, 20), 0), transparency=0)) == 255).all()


def test_floating_point_pixels_are_refused_rather_than_read_as_black():
    with pytest.raises(InputError, match="floating-point"):
        CROP.encode(encoded(Image.new("F", (20, 20), 0.7), "tiff"))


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


def test_a_50_megapixel_photo_is_within_the_limits():
    assert (CROP.encode(encoded(Image.new("L", (8192, 6144), 90), "jpeg")) == 90).all()


def test_the_search_for_a_header_is_given_up_but_pixels_may_take_any_number_of_reads():
    jpeg = encoded(NOISE, "jpeg")
    padded = {length: jpeg[:20] + bytes(length) + jpeg[20:] for length in (1000, 200_000)}
    assert open_image(padded[1000]).size == NOISE.size
    with pytest.raises(InputError, match="header is damaged"):
        open_image(padded[200_000])

    image = NOISE.resize((400, 400))
    opened = open_image(encoded(image, compress_level=0))
    opened.decodermaxblock = 4
    assert opened.tobytes() == image.tobytes()


def test_an_error_that_is_kept_does_not_keep_the_pixels():
    damaged, errors = encoded(Image.new("RGB", (4000, 3000)), compress_level=1)[:-200], []
    before = psutil.Process().memory_info().rss
    for _ in range(8):
        with pytest.raises(InputError, match="truncated") as caught:
            CROP.encode(damaged)
        errors.append(caught.value)
    assert psutil.Process().memory_info().rss - before < 4 * 48e6


def test_formats_that_run_other_programs_are_not_opened():
    with pytest.raises(InputError, match="not an image"):
        CROP.encode(encoded(NOISE, "eps"))


def test_a_palette_with_too_much_transparency_is_damaged_or_read_as_transparent():
    file, chunk = encoded(NOISE.convert("P")), b"tRNS" + bytes(257)
    at = file.index(b"IDAT") - 4
    try:
        found = np.unique(
            CROP.encode(file[:at] + (257).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + file[at:])
        )
    except InputError as error:  # Before Pillow 13.1.
        found = str(error)
    assert "damaged" in found if isinstance(found, str) else found.tolist() == [255]
