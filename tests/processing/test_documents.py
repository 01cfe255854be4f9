"""PDFs are written here by hand, so that what each page shows is known without a renderer."""

import io
import struct
import sys
import threading
import zlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, TiffImagePlugin

from leofusion.processing import documents, pictures
from leofusion.processing.pictures import open_pages, open_picture, open_pictures

RED, BLUE = (255, 0, 0), (0, 0, 255)


def pdf(*contents, box=b"0 0 72 36", page=b"", stream=b"", more=(), trailer=b""):
    kids = b" ".join(b"%d 0 R" % (3 + len(more) + 2 * number) for number in range(len(contents)))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(contents), kids), *more]
    for content in contents:
        objects.append(b"<</Type/Page/Parent 2 0 R/MediaBox[%s]/Contents %d 0 R%s>>" % (box, len(objects) + 2, page))
        objects.append(b"<</Length %d%s>>stream\n%s\nendstream" % (len(content), stream, content))
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%%PDF-1.4\n%strailer<</Root 1 0 R%s>>\n%%%%EOF" % (body, trailer)


def saved(kind, first, *others, **options):
    first.save(
        buffer := io.BytesIO(), kind, **options, **({"save_all": True, "append_images": others} if others else {})
    )
    return buffer.getvalue()


def plain(colour, size=(16, 16)):
    return Image.new("RGB", size, colour)


def test_each_page_of_a_pdf_is_a_picture_on_white(tmp_path):
    (path := tmp_path / "-scan 1.pdf").write_bytes(pdf(b"1 0 0 rg 0 0 36 36 re f", b"0 0 1 rg 0 0 36 36 re f"))
    first, second, after = open_pictures([path, plain("green")])
    assert (first.size, after.size) == ((200, 100), (16, 16))
    assert [first.getpixel((9, 9)), second.getpixel((9, 9)), second.getpixel((190, 9))] == [RED, BLUE, (255,) * 3]


def test_a_poster_is_turned_and_scaled_down():
    (page,) = open_pages(pdf(b"", box=b"0 0 14400 7200", page=b"/Rotate 90"))
    assert page.height == pytest.approx(2 * page.width, abs=2)
    assert 0.95 < page.width * page.height / documents.PAGE_PIXELS <= 1


HUGE_IMAGE = (
    b"<</Subtype/Image/Width 20000/Height 20000/ColorSpace/DeviceRGB/BitsPerComponent 8/Length 0>>stream\n\nendstream"
)
LOCK = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%s>/U<%s>>>/ID[<00><00>]" % (b"ab" * 32, b"cd" * 32)
REFUSED = {
    "damaged or cut short": pdf(b"")[:40],
    "is encrypted": pdf(b"", trailer=LOCK),
    "it has 31 pages; the limit is 30": pdf(*[b""] * 31),
    "page 1 holds 20000x20000 pixels": pdf(b"/I Do", page=b"/Resources<</XObject<</I 3 0 R>>>>", more=[HUGE_IMAGE]),
    "over 30 pages": saved("TIFF", *[plain(RED, (1, 1))] * 31),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_document_is_refused_with_its_cause(cause):
    with pytest.raises(ValueError, match=f"^Cannot read image .*{cause}"):
        open_pages(REFUSED[cause])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_small_pdf_that_unpacks_to_gigabytes_is_stopped():
    packer = zlib.compressobj()
    first, again = (packer.compress(bytes(2**22)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = pdf(zlib.compress(first + again * 1000), stream=b"/Filter[/FlateDecode/FlateDecode]")
    with pytest.raises(ValueError, match="takes over 1024 MiB to draw"):
        open_pages(bomb)


def test_a_slow_pdf_and_a_missing_library_are_named(monkeypatch):
    monkeypatch.setattr(documents, "RENDER_SECONDS", 0)
    with pytest.raises(ValueError, match="take over 0 seconds"):
        open_pages(pdf(b""))
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ValueError, match="needs `pip install pypdfium2`"):
        open_pages(pdf(b""))


def test_a_tiff_gives_its_pages_but_not_its_thumbnails(monkeypatch):
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as file:
        for colour, size, subfile_type in ((RED, (16, 16), 2), (RED, (4, 4), 1), (BLUE, (8, 9), 2)):
            plain(colour, size).save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
        tiff = buffer.getvalue()
    assert [(page.size, page.getpixel((0, 0))) for page in open_pages(tiff)] == [((16, 16), RED), ((8, 9), BLUE)]
    with pytest.raises(ValueError, match="2 pages where one picture is expected"):
        open_picture(tiff)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 300)
    with pytest.raises(ValueError, match="8x9 pixels, after 256"):
        open_pages(tiff)


def test_heic_and_avif_open_upright_under_any_name(tmp_path):
    photo = plain(RED, (64, 32))
    photo.getexif()[0x0112] = 6
    exif = photo.getexif().tobytes()
    pillow_heif.from_pillow(plain(RED, (64, 32))).save(tmp_path / "heic.jpg", exif=exif)
    for source in (tmp_path / "heic.jpg", saved("AVIF", photo, exif=exif)):
        assert np.allclose(open_picture(source), plain(RED, (32, 64)), atol=6)


def test_a_colour_profile_is_applied_once():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    shown = open_picture(saved("PNG", plain(RED), icc_profile=swapped))
    assert np.allclose(shown, plain(BLUE), atol=2) and open_picture(shown).tobytes() == shown.tobytes()
    for unapplied in (srgb, struct.pack(">I", 9) + b"damaged"):
        assert open_picture(saved("PNG", plain((9, 99, 199)), icc_profile=unapplied)).getpixel((0, 0)) == (9, 99, 199)


def test_a_url_may_hold_spaces_and_umlauts(tmp_path):
    plain(RED).save(tmp_path / "grüne Äpfel.png")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            for name in ("grüne Äpfel.png?für=a b", "gr%C3%BCne%20Äpfel.png"):
                assert open_picture(f"http://127.0.0.1:{server.server_port}/{name}").getpixel((0, 0)) == RED
        finally:
            server.shutdown()
