from mserve_archiver.model import ModelOptions, model_manifest


class ModelExportUtils:
    @staticmethod
    def generate_manifest_json(config: object) -> str:
        return model_manifest(ModelOptions.from_args(config))
