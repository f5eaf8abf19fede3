"""What the tests of the HTTP connector share."""

import headrace as hr

QUICK = {"retry_delay": 0}


def rows_of(count, first=0):
    return [{"id": n} for n in range(first, first + count)]


def read(url, **options):
    return hr.read(url, **QUICK | options).run().to_pylist()


def failure(url, **options):
    error = hr.read(url, **QUICK | options).attempt().error
    assert error is not None
    return str(error)
