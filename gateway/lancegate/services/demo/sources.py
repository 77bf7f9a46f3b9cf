"""Builds the demo's tables from data that ships in scikit-image and bokeh-sampledata."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from importlib import resources
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
from bokeh_sampledata.movies_data import movie_path
from PIL import Image, ImageOps

from lancegate.core.arrow.columns import PRIMARY_KEY, blob_column

# File, tenant, and the credit that scikit-image gives.
PHOTOS = [
    ("astronaut.png", "science", "NASA, public domain"),
    ("chelsea.png", "studio", "Stefan van der Walt, CC0"),
    ("rocket.jpg", "science", "SpaceX, public domain"),
    ("coffee.png", "studio", "Rachel Michetti, CC0"),
    ("hubble_deep_field.jpg", "science", "NASA, public domain"),
    ("camera.png", "studio", "Lav Varshney, CC0"),
    ("retina.jpg", "science", "Wikimedia Commons, CC0"),
    ("horse.png", "studio", "Andreas Preuss, CC0"),
    ("cell.png", "science", "scikit-image, CC0"),
    ("brick.png", "studio", "CC0Textures, CC0"),
    ("grass.png", "studio", "scikit-image, CC0"),
    ("gravel.png", "studio", "CC0Textures, CC0"),
]
TENANTS = ("science", "studio")
FRAME = (640, 360)
FRAMES_A_SECOND = 24
FRAMES_A_PHOTO = 30
VECTOR_GRID = 4

_ID = pa.field("id", pa.int64(), nullable=False, metadata={PRIMARY_KEY: "true"})
_FILMS = """
    SELECT o.ID AS id, Title AS title, Year AS year, Genre AS genre, Director AS director, Country AS country,
           Language AS language, Runtime AS minutes, Meter AS score, Oscars AS oscars,
           CAST(BoxOffice AS INTEGER) AS box_office, "Cast" AS starring
    FROM omdb o LEFT JOIN tomatoes t ON o.ID = t.ID ORDER BY BoxOffice DESC NULLS LAST, o.ID
"""


def _path(file: str) -> Path:
    return Path(str(resources.files("skimage.data") / file))


def _picture(file: str) -> Image.Image:
    with Image.open(_path(file)) as image:
        return image.convert("RGB")


def _keyed(columns: dict[str, object], blob_name: str, blobs: list[bytes]) -> pa.Table:
    table = pa.table(columns).add_column(0, _ID, pa.array(range(1, len(blobs) + 1)))
    return table.add_column(2, *blob_column(blob_name, blobs))


def photos() -> pa.Table:
    """Each vector is the photograph's colours on a small grid, so near vectors look alike."""
    files, tenants, credits = map(list, zip(*PHOTOS, strict=True))
    grids = [np.asarray(_picture(file).resize((VECTOR_GRID, VECTOR_GRID)), "float32").ravel() / 255 for file in files]
    columns: dict[str, object] = {
        "name": [Path(file).stem.replace("_", " ") for file in files],
        "tenant": tenants,
        "credit": credits,
        "vector": pa.FixedSizeListArray.from_arrays(np.concatenate(grids), 3 * VECTOR_GRID**2),
    }
    return _keyed(columns, "image", [_path(file).read_bytes() for file in files])


def videos() -> pa.Table:
    reels = [[file for file, owner, _ in PHOTOS if owner == tenant] for tenant in TENANTS]
    columns: dict[str, object] = {
        "title": [f"The {tenant} reel" for tenant in TENANTS],
        "tenant": TENANTS,
        "seconds": [len(files) * FRAMES_A_PHOTO / FRAMES_A_SECOND for files in reels],
    }
    return _keyed(columns, "video", [_encode(files) for files in reels])


def _frames(files: list[str]) -> Iterator[Image.Image]:
    """A slow zoom into each photograph."""
    width, height = FRAME
    for file in files:
        picture = ImageOps.fit(_picture(file), FRAME)
        for step in range(FRAMES_A_PHOTO):
            inset = 0.05 * step / FRAMES_A_PHOTO
            box = (width * inset, height * inset, width * (1 - inset), height * (1 - inset))
            yield picture.resize(FRAME, Image.Resampling.BILINEAR, box)


def _encode(files: list[str]) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".mp4") as file:
        with av.open(file.name, "w", options={"movflags": "faststart"}) as container:
            stream = container.add_stream("h264", FRAMES_A_SECOND, {"preset": "veryfast"})
            stream.width, stream.height = FRAME
            stream.pix_fmt = "yuv420p"
            for frame in _frames(files):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
            container.mux(stream.encode(None))
        return Path(file.name).read_bytes()


def films() -> pa.Table:
    with closing(sqlite3.connect(f"{Path(movie_path).as_uri()}?immutable=1", uri=True)) as database:
        database.row_factory = sqlite3.Row
        table = pa.Table.from_pylist([dict(row) for row in database.execute(_FILMS)])
    return table.cast(table.schema.set(0, _ID))
