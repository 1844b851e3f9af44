from mserve_handlers.micro_batching import MicroBatching

__all__ = ["MicroBatching"]
