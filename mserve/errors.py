"""The errors that reach users. Each carries its HTTP status and TorchServe's name for it."""


class ServeError(Exception):
    """Says what failed, with which value, and what to do about it."""

    status = 500
    type = "InternalServerException"

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        if status is not None:
            self.status = status


class ConfigError(ServeError):
    status = 400
    type = "InvalidConfigException"


class BadRequest(ServeError):
    status = 400
    type = "BadRequestException"


class InvalidKey(ServeError):
    status = 400
    type = "InvalidKeyException"


class InvalidModel(ServeError):
    status = 400
    type = "InvalidModelException"


class InvalidDag(InvalidModel):
    type = "InvalidDAGException"


class DownloadFailed(ServeError):
    status = 400
    type = "DownloadArchiveException"


class InstallFailed(ServeError):
    status = 400
    type = "ModelException"


class Forbidden(ServeError):
    status = 403
    type = "ForbiddenException"


class DefaultVersionInUse(ServeError):
    status = 403
    type = "InvalidModelVersionException"


class ModelNotFound(ServeError):
    status = 404
    type = "ModelNotFoundException"


class VersionNotFound(ServeError):
    status = 404
    type = "ModelVersionNotFoundException"


class WorkflowNotFound(ServeError):
    status = 404
    type = "WorkflowNotFoundException"


class RouteNotFound(ServeError):
    status = 404
    type = "ResourceNotFoundException"


class MethodNotAllowed(ServeError):
    status = 405
    type = "MethodNotAllowedException"


class RequestTimeout(ServeError):
    status = 408
    type = "RequestTimeoutException"


class Conflict(ServeError):
    status = 409
    type = "ConflictStatusException"


class TooLarge(ServeError):
    status = 413
    type = "RequestTooLargeException"


class Unavailable(ServeError):
    status = 503
    type = "ServiceUnavailableException"


class DeadlineExceeded(ServeError):
    status = 504
    type = "DeadlineExceededException"
