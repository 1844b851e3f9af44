from enum import StrEnum


class RuntimeType(StrEnum):
    PYTHON = "python"
    PYTHON3 = "python3"
    LSP = "LSP"
