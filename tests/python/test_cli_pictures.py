"""Pictures on the command line, against Pillow."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from small_models import assert_same


@pytest.fixture
def picture(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    return Image.fromarray(noise).resize((90, 60), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", ["x.png", "x.bmp", "x.ppm", "x.JPG"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_pictures_decode_as_in_pillow(read_back, picture, tmp_path, name, mode):
    picture.save(tmp_path / name)
    pixels = read_back(np.uint8, ["H", "W", len(mode)], name)
    assert_same(pixels, np.atleast_3d(Image.open(tmp_path / name).convert(mode)))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("progressive", [False, True])
def test_every_kind_of_jpeg_has_the_pixels_of_pillow(read_back, picture, tmp_path, mode, subsampling, progressive):
    odd = picture.crop((0, 0, 83, 55))
    stored = Image.merge(mode, [*odd.split(), odd.convert("L")]) if mode == "CMYK" else odd.convert(mode)
    stored.save(tmp_path / "x.jpg", subsampling=subsampling, progressive=progressive)
    assert_same(read_back(np.uint8, ["H", "W", 3], "x.jpg"), np.asarray(Image.open(tmp_path / "x.jpg").convert("RGB")))


@pytest.mark.parametrize(
    ("size", "options", "box"), [((32, 24), [], None), ((120, 100), [], None), ((20, 20), ["--crop"], (15, 0, 75, 60))]
)
def test_pictures_resize_as_in_pillow(read_back, picture, tmp_path, size, options, box):
    picture.save(tmp_path / "x.png")
    bands = [np.asarray(band.convert("F").resize(size, Image.Resampling.BILINEAR, box)) for band in picture.split()]
    mean, deviation = np.float32([0.4, 0.5, 0.6]), np.float32(0.25)
    options = ["--resize", "{}x{}".format(*size), "--mean", "0.4,0.5,0.6", "--std", 0.25, *options]
    expected = (np.stack(bands)[None] / 255 - mean[:, None, None]) / deviation
    assert_same(read_back(np.float32, ["N", 3, "H", "W"], *options, "x.png"), expected)


@pytest.mark.parametrize("mode", ["1", "L", "P", "I;16"])
def test_every_kind_of_png_gives_its_colours(read_back, picture, tmp_path, mode):
    seen = picture.convert("L" if mode == "I;16" else mode)
    (Image.fromarray(np.asarray(seen).astype(np.uint16) * 257) if mode == "I;16" else seen).save(tmp_path / "x.png")
    assert_same(read_back(np.uint8, ["H", "W", 3], "x.png"), np.asarray(seen.convert("RGB")))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("options", "background"), [([], "white"), (["--background", 0], "black")])
def test_a_transparent_picture_lies_on_a_background(read_back, picture, tmp_path, mode, options, background):
    picture.putalpha(picture.getchannel("G"))
    picture.convert(mode).save(tmp_path / "x.png")
    stored = Image.open(tmp_path / "x.png").convert("RGBA")
    seen = Image.alpha_composite(Image.new("RGBA", stored.size, background), stored)
    assert_same(read_back(np.uint8, ["H", "W", 3], *options, "x.png"), np.asarray(seen.convert("RGB")))
    assert_same(read_back(np.uint8, ["H", "W", 4], "x.png"), np.asarray(stored))


def test_black_ink_on_nothing_can_be_seen_in_grey(read_back, tmp_path):
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]])).save(tmp_path / "x.png")
    assert read_back(np.float32, [1, 1, 2], "--layout", "nchw", "x.png").tolist() == [[[1, 0]]]


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("name", "byte_order"), [("x.jpg", ">"), ("x.jpg", "<"), ("x.png", ">")])
def test_a_photograph_is_turned_upright(read_back, picture, tmp_path, orientation, name, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
    picture.save(tmp_path / name, exif=exif, subsampling=0)
    seen = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / name)))
    assert_same(read_back(np.uint8, ["H", "W", 3], name), seen)
