"""The S3 server, of which each module that asks gets its own."""

import shutil

import pytest

from s3_server import S3Server


@pytest.fixture(scope="module")
def s3(require, tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS")
    with S3Server(tmp_path_factory.mktemp("s3")).in_use() as server:
        yield server
