from mserve_archiver.model import ModelOptions

ModelArchiverConfig = ModelOptions
