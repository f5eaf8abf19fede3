"""The two parts of the client protocol that move rows in bulk, on the driver's connection.

The driver would make a Python object of each value that it reads, and can send rows only from a
file that the server names.
"""

import struct
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import COMMAND
from pymysql.err import raise_mysql_exception
from pymysql.protocol import FieldDescriptorPacket, OKPacketWrapper

from headrace.flow.errors import UsageError

Field = Any
"""The driver's description of a result's column."""

BINARY = 63
"""The character set of whatever is not text."""

_HEADER = 4
_LONGEST_PACKET = 0xFFFFFF
_ERROR = 0xFF
_BLOCK_BYTES = 2 << 20
_PIECE_BYTES = 256 << 10
# So that a fixed number of bytes can be read at any value, also the last.
_PADDING = bytes(16)
_header_at = struct.Struct("<I").unpack_from


class Rows(NamedTuple):
    """Rows in the binary protocol."""

    fields: list[Field]
    data: bytearray
    starts: list[int]
    """Where each row's packet begins."""


@contextmanager
def prepared(connection: Any, sql: str) -> Iterator[tuple[int, list[Field]]]:
    """A statement's number and its columns. Nothing has run yet."""
    connection._execute_command(COMMAND.COM_STMT_PREPARE, sql)
    _, number, columns, parameters = connection._read_packet().read_struct("<BIHH")
    try:
        _fields(connection, parameters)
        fields = _fields(connection, columns)
        if parameters:
            raise UsageError("a query takes its values as $name, not as ?")
        yield number, fields
    finally:
        with suppress(pymysql.Error):
            connection._execute_command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", number))


def executed(connection: Any, statement: int) -> Generator[Rows, None, None]:
    """The rows as they come. Closing reads on to their end, since a server cannot be hushed."""
    connection._execute_command(COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", statement, 0, 1))
    fields = _fields(connection, connection._read_packet().read_length_encoded_integer())
    with closing(_blocks(connection)) as blocks:
        try:
            for data, starts in blocks:
                yield Rows(fields, data, starts)
        finally:
            with suppress(pymysql.Error):
                for _ in blocks:
                    pass


def load_data(connection: Any, statement: str, data: memoryview) -> tuple[int, int]:
    """Answer a LOAD DATA LOCAL with `data`, whichever file the server asks for.

    Returns the numbers of rows and of warnings.
    """
    connection._execute_command(COMMAND.COM_QUERY, statement)
    connection._read_packet()
    try:
        for start in range(0, len(data), _PIECE_BYTES):
            connection.write_packet(data[start : start + _PIECE_BYTES])
        connection.write_packet(b"")
    except BaseException:
        connection._force_close()  # whatever came next would be taken for rows
        raise
    done: Any = OKPacketWrapper(connection._read_packet())
    return done.affected_rows, done.warning_count


def _fields(connection: Any, count: int) -> list[Field]:
    fields = [connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
    if count:
        connection._read_packet()  # the mark that ends them
    return fields


def _blocks(connection: Any) -> Generator[tuple[bytearray, list[int]], None, None]:
    data, at = bytearray(), 0
    starts: list[int] = []

    def receive(size: int) -> None:
        while len(data) < size:
            try:
                piece = connection._rfile.read1(_PIECE_BYTES)
            except OSError:
                piece = b""
            if not piece:
                connection._force_close()
                raise pymysql.OperationalError("the connection broke during the query")
            data.extend(piece)

    while True:
        receive(at + _HEADER + 1)
        size = len(data) - _HEADER
        # A row begins with a zero, and anything else ends the rows.
        while at < size and not data[at + _HEADER]:
            length = _header_at(data, at)[0] & _LONGEST_PACKET
            if at + length > size or length == _LONGEST_PACKET:
                break
            starts.append(at)
            at += _HEADER + length
        if at < size:
            length = _header_at(data, at)[0] & _LONGEST_PACKET
            end = at + _HEADER + length
            while length == _LONGEST_PACKET:  # the row goes on in the next packet
                receive(end + _HEADER)
                length = _header_at(data, end)[0] & _LONGEST_PACKET
                del data[end : end + _HEADER]
                end += length
            receive(end)
            if data[at + _HEADER]:
                break
            starts.append(at)
            at = end
        if at >= _BLOCK_BYTES:
            block, data, at = data, data[at:], 0
            block += _PADDING
            yield block, starts
            starts = []
    if data[at + _HEADER] == _ERROR:
        raise_mysql_exception(bytes(data[at + _HEADER :]))
    if starts:
        yield data + _PADDING, starts
