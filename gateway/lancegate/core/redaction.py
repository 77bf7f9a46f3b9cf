"""Takes secrets out of text."""

import re

ERASED = "[erased]"  # in the place of a value that an erasure has removed

# Lance quotes a store's whole reply, and those about a signature repeat the access key and the signed headers.
_REPLY = re.compile(r"<Error>\s*<Code>.*?(?:</Error>|\Z)", re.DOTALL)
_CODE = re.compile(r"<Code>(\w+)</Code>")


def without_store_replies(text: str) -> str:
    """Each error document of S3 becomes its code."""
    return _REPLY.sub(lambda reply: " ".join(_CODE.findall(reply[0])), text)
