"""The checksum that ends a digest's line. It covers the block before the digest, and the digest."""

import re
import zlib

DIGEST_START = b'{"schema":1,"kind":"digest"'

_KEY = b',"crc":'
_TEXT_BYTES = re.compile(rb'"text_bytes":([0-9]{1,12}),')


def sealed(digest_json: bytes, block_crc: int) -> bytes:
    """Return the digest as a line, with the checksum added as its last field."""
    body = digest_json.removesuffix(b"}")
    return b"%b%b%d}\n" % (body, _KEY, zlib.crc32(body, block_crc))


def is_intact(digest_line: bytes, block_crc: int) -> bool | None:
    """Return whether a block and its digest are as they were written; None without a checksum."""
    body, key, _ = digest_line.rpartition(_KEY)
    return sealed(body + b"}", block_crc).rstrip() == digest_line.rstrip() if key else None


class BlockChecker:
    """Checks each block's checksum while a recording is read line by line."""

    def __init__(self) -> None:
        self._crc = self._bytes = 0

    def ends_damaged_block(self, line: bytes) -> bool:
        """Take the next line, and return whether it is a digest whose checksum does not match.

        A block of another length than its digest states was edited, which is no damage.
        """
        if b'"kind":"digest"' not in line[: len(DIGEST_START)]:
            self._crc, self._bytes = zlib.crc32(line, self._crc), self._bytes + len(line)
            return False
        crc, size, self._crc, self._bytes = self._crc, self._bytes, 0, 0
        stated = _TEXT_BYTES.search(line)
        return bool(stated and int(stated[1]) == size and is_intact(line, crc) is False)
