"""Small tables. In each, even ids belong to the tenant "north" and odd ones to "south"."""

import io
import random
import wave

import lance
import pyarrow as pa
from PIL import Image

NORTH_ONLY = {"row_filter": "tenant = 'north'"}


def tenants(ids):
    return ["south" if number % 2 else "north" for number in ids]


def customers(count=20, first=0):
    """Only south's ``code`` values are not numbers, and they hold the word "secret", as does every email."""
    ids = range(first, first + count)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "tenant": tenants(ids),
            "email": [f"secret{number}@example.org" for number in ids],
            "code": [f"secret-{number}" if number % 2 else str(number) for number in ids],
        }
    )


def clips(blobs, first=0):
    ids = range(first, first + len(blobs))
    schema = pa.schema([("id", pa.int64()), ("tenant", pa.string()), lance.blob_field("media")])
    return pa.table([list(ids), tenants(ids), lance.blob_array(blobs)], schema=schema)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def picture(width=8, height=6):
    file = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(file, "PNG")
    return file.getvalue()


def sound():
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(noise(16_000))
    return file.getvalue()
