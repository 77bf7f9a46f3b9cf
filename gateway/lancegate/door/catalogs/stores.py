"""Maps a catalog's row to its storage, and probes a store before a location in it is accepted."""

import os
import uuid
from contextlib import ExitStack
from itertools import islice

from django.conf import settings

from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.core.extras import need_extra
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage import sts
from lancegate.engine.storage.locations import FileFacts, Location, S3Access
from lancegate.engine.storage.s3_probe import WrongRegion
from lancegate.records.catalog import addresses, roots
from lancegate.records.catalog.models import Catalog, Table


def check_extra(catalog: Catalog) -> None:
    if catalog.is_on_s3:
        need_extra("polaris" if catalog.is_polaris else "s3", f"The catalog {catalog.name!r}")


def root_of(catalog: Catalog) -> Location:
    if not catalog.is_on_s3:
        return Location(catalog.root)
    check_extra(catalog)
    options, secrets = catalog.options, catalog.secrets
    endpoint = options.get("s3.endpoint")
    has_keys = not options.get("s3.useMachineCredentials")
    access = S3Access(
        endpoint,
        options.get("s3.region", "us-east-1"),
        secrets["s3.accessKey"] if has_keys else None,
        secrets["s3.secretKey"] if has_keys else None,
        path_style=options.get("s3.pathStyle", endpoint is not None),
        timeout_seconds=settings.S3_TIMEOUT_SECONDS,
        recheck_seconds=settings.S3_RECHECK_SECONDS,
    )
    return Location(catalog.root, access)


def role_of(catalog: Catalog) -> sts.Role | None:
    """The IAM role that is assumed to vend credentials, or None if the catalog has none."""
    arn = catalog.options.get("s3.roleArn")
    store = root_of(catalog).s3 if arn else None
    return None if store is None else sts.Role(arn, store, catalog.options.get("s3.stsEndpoint"))


def location_of(record: Table) -> Location:
    return root_of(record.catalog).at(record.uri)


def address_of(record: Table) -> str:
    """The table's location as clients are told it, which they can give to Lance."""
    return location_of(record).lance_uri if record.catalog.is_on_s3 else record.uri


def probe(catalog: Catalog, *, write: bool) -> bool:
    """Test the store, and return whether ``write`` was asked for and works. InvalidInput says what is wrong.

    A catalog that names no region is given the bucket's.
    """
    is_to_be_made = not (catalog.is_on_s3 or os.path.exists(catalog.root))
    try:
        is_writable = write if is_to_be_made else root_of(catalog).probe(write=write)
    except WrongRegion as error:
        if "s3.region" in catalog.options:
            raise
        catalog.options = catalog.options | {"s3.region": error.region}
        return probe(catalog, write=write)
    if role := role_of(catalog):
        sts.probe(role, catalog.root, settings.VENDED_CREDENTIALS_SECONDS)
    return is_writable


def is_inside_table(place: Location, known_root: str = "") -> bool:
    """Whether any ancestor folder is a table. ``known_root`` and the folders above it are known not to be."""
    uri, top = place.uri, addresses.bucket_of(place.uri) if place.s3 else "/"
    while uri != top and (uri := os.path.dirname(uri)) != known_root:
        try:
            if has_versions(place.at(uri)):
                return True
        except TableUnreadable:  # credentials are often limited to their own prefix
            return False
    return False


def rivals_elsewhere(catalog: Catalog) -> set[int]:
    """The ids of the catalogs whose bucket and prefix overlap this one's, but on another store."""
    return {rival.pk for rival in roots.rivals(catalog) if catalog.is_on_s3 and not _is_same_store(catalog, rival)}


def _is_same_store(ours: Catalog, theirs: Catalog) -> bool:
    """A store can have many addresses, so look whether both show the same objects where the roots overlap."""
    if len({addresses.store_name(each.options.get("s3.endpoint")) for each in (ours, theirs)}) == 1:
        return True
    shared = max(ours.root, theirs.root, key=len)
    mine, other = root_of(ours).at(shared).files, root_of(theirs).at(shared).files
    try:
        with ExitStack() as tidy:
            witnesses: list[tuple[str, FileFacts]] = list(islice(mine.walk(), 3))
            if not ours.read_only or (not witnesses and not theirs.read_only):
                writer, reader = (other, mine) if ours.read_only else (mine, other)
                name = f".lancegate-probe-{uuid.uuid4().hex}"
                writer.create(name, b"")
                tidy.callback(writer.delete, name)
                return reader.facts(name) is not None
            return witnesses == list(islice(other.walk(), 3))
    except TableUnreadable as error:
        message = f"Cannot tell whether {ours.root} overlaps the catalog {theirs.name!r}. {error.message}"
        raise InvalidInput(message, field="root") from error
