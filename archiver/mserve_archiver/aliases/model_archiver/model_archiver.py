from .model_packaging import generate_model_archive


class ModelArchiver:
    generate_model_archive = staticmethod(generate_model_archive)
