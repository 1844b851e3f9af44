from mserve_archiver.errors import ArchiveError

ModelArchiverError = ArchiveError
