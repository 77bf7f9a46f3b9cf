"""Takes secrets out of text."""

import re

ERASED = "[erased]"  # in the place of a value that an erasure has removed

# Lance's errors quote a store's whole reply, and a signature error's reply repeats the access key and signed headers.
_REPLY = re.compile(r"<Error>\s*<Code>.*?(?:</Error>|\Z)", re.DOTALL)
_CODE = re.compile(r"<Code>(\w+)</Code>")


def without_store_replies(text: str) -> str:
    """Replace each S3 XML error document in the text with its error code."""
    return _REPLY.sub(lambda reply: " ".join(_CODE.findall(reply[0])), text)
