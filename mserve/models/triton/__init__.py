"""Triton model repositories, and the Open Inference Protocol apart from HTTP and gRPC.

A protocol calls two modules:

- `service`: a model's `metadata` and `config`, `is_ready`, and `encode`, which makes a request's
  body from the structs of `mserve_handlers.triton.messages`.
- `repository`: `index`, `load` and `unload`. All three are for holders of the management key.

Everything raises ServeError, with an HTTP status. `model.plan.tensors` is None for a model that
takes no tensors. `schema.to_message(config)` gives a ModelConfig with Triton's field numbers.
"""

EXTENSIONS = ("binary_tensor_data", "classification", "model_configuration", "model_repository")
