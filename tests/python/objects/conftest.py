"""JAX reads its settings once, when it first computes, so they are made as the tests are collected."""

import importlib
import os

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture(scope="session")
def jax():
    return importlib.import_module("jax")


@pytest.fixture(scope="session")
def nnx():
    return importlib.import_module("flax.nnx")
