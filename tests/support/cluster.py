"""A real Dask scheduler with worker processes, on loopback and without a dashboard."""

import logging
import os
from contextlib import contextmanager

import pytest


@contextmanager
def dask(workers=2):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"AWS_EC2_METADATA_DISABLED": "true"},
            silence_logs=logging.CRITICAL,
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def _dask():
    with dask() as client:
        yield client


@pytest.fixture
def cluster(_dask, tmp_path_factory):
    """A client. A worker that an earlier test has killed is back."""
    _dask.wait_for_workers(2, timeout=60)
    _dask.run(os.chdir, tmp_path_factory.getbasetemp())  # that of their first test is gone
    return _dask
