"""Stands in for NVML. MOCK_GPUS lists each GPU's free gigabytes, of 80."""

import os
from types import SimpleNamespace

FREE_GB = [int(free) for free in os.environ["MOCK_GPUS"].split()]


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return len(FREE_GB)


def nvmlDeviceGetHandleByIndex(index):
    if index >= len(FREE_GB):
        raise NVMLError
    return index


def nvmlDeviceGetHandleByUUID(name):
    raise NVMLError


def nvmlDeviceGetMemoryInfo(index):
    if "MOCK_GPUS_BROKEN" in os.environ:
        raise AttributeError("undefined symbol: nvmlDeviceGetMemoryInfo_v2")
    return SimpleNamespace(total=80 << 30, used=(80 - FREE_GB[index]) << 30)


def nvmlDeviceGetUtilizationRates(index):
    return SimpleNamespace(gpu=index)
