"""Small pictures of blobs. The cache is only asked once the door has found the blob for this caller."""

import io
import threading
from contextlib import closing
from typing import NamedTuple

from cachetools import LRUCache
from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.core.processes import caches
from lancegate.door.blobs.descriptions import Blob
from lancegate.door.blobs.finding import BlobColumn

SIZES = (128, 256, 512, 1024)
DEFAULT_SIZE = 512
MEDIA_TYPE = "image/webp"
# Pillow knows many more formats, some through other programs. Only these decoders see users' bytes.
FORMATS = {
    "image/jpeg": "JPEG",
    "image/png": "PNG",
    "image/apng": "PNG",
    "image/gif": "GIF",
    "image/webp": "WEBP",
    "image/avif": "AVIF",
    "image/bmp": "BMP",
    "image/tiff": "TIFF",
}


class NoThumbnail(InvalidInput):
    status = 415


class Thumbnail(NamedTuple):
    etag: str
    data: bytes


_made: LRUCache[tuple[object, ...], bytes] = LRUCache(settings.THUMBNAIL_CACHE_BYTES, len)
_lock = threading.Lock()
caches.holds_values_in(_made, _lock)
_decoders = threading.Semaphore(2)  # each may hold a whole picture in memory


def thumbnail(column: BlobColumn, key: str, size: int) -> Thumbnail | None:
    """None for a null cell."""
    blob = column.get(key)
    return None if blob is None else of_blob(column, blob, size)


def of_blob(column: BlobColumn, blob: Blob, size: int) -> Thumbnail:
    name = (column.table.id, blob.etag, size)
    with _lock:
        data = _made.get(name)
    if data is None:
        with _decoders:
            data = _shrink(blob, size)
        if len(data) <= _made.maxsize:
            with _lock:
                _made[name] = data
    return Thumbnail(f'{blob.etag[:-1]}-{size}"', data)


def _shrink(blob: Blob, size: int) -> bytes:
    from PIL import Image, ImageOps

    if blob.media_type not in FORMATS:
        raise NoThumbnail(f"There are no thumbnails of {blob.media_type}.")
    if blob.size > (limit := settings.MAX_THUMBNAIL_SOURCE_BYTES):
        raise NoThumbnail(f"The picture is over {limit} bytes (LANCEGATE_MAX_THUMBNAIL_SOURCE_BYTES).")
    with closing(blob.open()) as reader:
        source = io.BytesIO(reader.read(0, blob.size))
    too_large = NoThumbnail(
        f"The picture is over {settings.MAX_THUMBNAIL_PIXELS} pixels (LANCEGATE_MAX_THUMBNAIL_PIXELS)."
    )
    result = io.BytesIO()
    try:
        picture: Image.Image = Image.open(source, formats=[FORMATS[blob.media_type]])
        if picture.width * picture.height > settings.MAX_THUMBNAIL_PIXELS:
            raise too_large
        picture.draft(None, (size, size))
        if picture.mode.startswith("I;16"):  # converting would clip all but the darkest shades to white
            picture = picture.convert("I").point(lambda shade: shade / 257)
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
        picture.thumbnail((size, size))
        ImageOps.exif_transpose(picture).save(result, "WEBP", quality=80, method=2)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise NoThumbnail("The picture is damaged.") from error
    return result.getvalue()
